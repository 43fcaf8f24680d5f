#!/bin/sh
# Records as a plain user under settings that only a guest may be given. It follows expect.sh.

# shellcheck disable=SC2016
program='$end = time + 4; while (time < $end) { $sum += sqrt for 1 .. 9999 } print "done\n"'

as_user() {
    prlimit --memlock=0 setpriv --reuid=65534 --regid=65534 --clear-groups "$@"
}

sysctl -q kernel.yama.ptrace_scope=1 kernel.perf_event_paranoid=3 user.max_user_namespaces=0
expect "Yama 1, no perf, no user namespaces, no locked memory: record" 0 "wrote" \
    ./probe record -o tight.probe -- perl -e "$program"
expect "the same: run" 0 '"exact"' ./probe run --json tight.probe

as_user sh -c 'echo $$ >pid; exec sleep 600' &
until [ -s pid ]; do sleep 1; done
expect "Yama 1: a live process" 125 "sysctl kernel.yama.ptrace_scope=0" \
    ./probe record -o live.probe --pid "$(cat pid)"
kill "$(cat pid)"

sysctl -q kernel.yama.ptrace_scope=2 kernel.perf_event_paranoid=2
expect "Yama 2: record" 125 "sysctl kernel.yama.ptrace_scope=0" \
    ./probe record -o refused.probe -- perl -e "$program"
grep -q '^done$' said
expect "Yama 2: run" 0 '"exact"' ./probe run --json tight.probe
