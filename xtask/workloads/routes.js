// Builds random road maps, sends them through JSON, and searches them. Usage: node routes.js ROUNDS
const TOWNS = 100000;
let state = 12345;

function random(limit) {
  state = (Math.imul(state, 1103515245) + 12345) >>> 0;
  return (state >>> 8) % limit;
}

function build() {
  return Array.from({ length: TOWNS }, (_, id) => ({
    name: `town ${id}`,
    roads: [random(TOWNS), random(TOWNS), random(TOWNS)],
  }));
}

function hops(towns, start) {
  const distances = new Map([[start, 0]]);
  let total = 0;
  for (const [town, distance] of distances) {
    total += distance;
    for (const next of towns[town].roads) {
      if (!distances.has(next)) distances.set(next, distance + 1);
    }
  }
  return total;
}

for (let round = 0; round < Number(process.argv[2]); round++) {
  const towns = JSON.parse(JSON.stringify(build()));
  const totals = [0, 1, 2, 3].map((start) => hops(towns, start));
  towns.sort((a, b) => a.roads[0] - b.roads[0]);
  console.log(totals.join(" "), towns[0].name);
}
