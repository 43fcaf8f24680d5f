#!/bin/sh
# Predicts in a guest with two sockets of two cores, each with two hyperthreads. It follows expect.sh.

install -m 644 /run/exchange/*.probe .

as_user() {
    setpriv --reuid=65534 --regid=65534 --clear-groups "$@"
}

expect "the kernel sees hyperthreads" 0 '^0-1$' cat /sys/devices/system/cpu/cpu0/topology/thread_siblings_list
expect "copies fill all eight" 0 "with 8 jobs at once" ./probe run --copies all --timings all.json one.probe
expect "a window ran as eight copies" 0 . grep -E '\], ?"copies": ?8' all.json

as_user sh -c 'echo $$ >pid; exec ./probe run --cores 4 --copies 4 --budget 20s one.probe' >ran 2>&1 &
until [ -s pid ]; do sleep 1; done
# The main thread also stays on one core for a while, as it times a window alone.
while grep Cpus_allowed_list "/proc/$(cat pid)/status" >>allowed 2>/dev/null; do :; done
wait $! || { cat ran; exit 1; }
expect "four cores are one hyperthread of each" 0 . grep -m1 '0,2,4,6$' allowed

expect "more cores shorten four processes that had one" 0 " -[0-9.]* m*s from the number of cores" ./probe run four.probe
