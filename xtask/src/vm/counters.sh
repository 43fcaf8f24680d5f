#!/bin/sh
# Takes the task clock of a guest whose time passes by instructions for an instruction counter. It follows expect.sh.

as_user() {
    PROBE_COUNTED_EVENT=clock-as-instructions setpriv --reuid=65534 --regid=65534 --clear-groups "$@"
}

sysctl -q kernel.perf_event_paranoid=2
expect "the self-test passes on a counter that is right" 0 "are right" ./probe doctor --self-test
cat said
[ "$(grep -c ' passed ' said)" = 3 ]
# shellcheck disable=SC2016
expect "the brief check trusts it" 0 "^# probe profile: .*(instructions, " \
    sh -c './probe profile -o out.bb --interval 10M -- perl -e "\$sum += \$_ for 1 .. 1e6" && cat out.bb'
