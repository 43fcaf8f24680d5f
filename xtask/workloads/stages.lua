-- Three stages that all run in one interpreter loop: allocation, sorting, arithmetic.
-- Usage: lua stages.lua ROUNDS
local rounds = tonumber(arg[1])
io.stdout:setvbuf("line")

local function allocate(round)
  local list, length = nil, 0
  for i = 1, 150000 do list = { next = list, label = "n" .. (i + round) % 5000 } end
  while list do length, list = length + #list.label, list.next end
  return length
end

local function sort(round)
  local keys = {}
  for i = 1, 60000 do keys[i] = (i * i * 31 + round) % 1000003 end
  table.sort(keys, function(a, b) return a > b end)
  return keys[#keys // 2]
end

local function orbit(round)
  local x, y = 0.1, round / 1e6
  for _ = 1, 2000000 do x, y = 1 - 1.4 * x * x + y, 0.3 * x end
  return x
end

for _, stage in ipairs { allocate, sort, orbit } do
  for round = 1, rounds do print(stage(round)) end
end
