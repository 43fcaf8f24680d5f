#!/bin/sh
# Gives the guest the restrictions of Ubuntu 24.04, as nearly as Debian's kernel can. It follows expect.sh.

# Not nobody, whose id is what a user without a mapping sees.
become='setpriv --reuid=1000 --regid=1000 --clear-groups'
confine=
as_user() {
    # shellcheck disable=SC2086
    $become $confine "$@"
}

# Usage: also WORDS. The last command must have said these too.
also() {
    grep -q "$1" said || { echo "FAILED: it did not say: $1" && cat said && exit 1; }
}

sysctl -q kernel.yama.ptrace_scope=1 kernel.perf_event_paranoid=4
expect "Yama 1: the doctor finds that jobs need cr_run" 0 "checkpoint  *only under cr_run" ./probe doctor
also "restart  *works"
also "sysctl kernel.perf_event_paranoid=2"

plain=$become
become="$plain --inh-caps=+perfmon --ambient-caps=+perfmon"
expect "perf_event_paranoid 4: CAP_PERFMON is not enough" 125 "CAP_PERFMON is not enough" \
    env PROBE_TIER=ring ./probe profile -o out.bb -- true
become=$plain

# Ubuntu moves whoever makes a user namespace to a profile like this one, which allows all but capabilities.
mount -t securityfs none /sys/kernel/security
echo 'profile powerless flags=(attach_disconnected, mediate_deleted) {
    deny capability, /{,**} rwlkmix, network, unix, signal, ptrace, mount, umount, }' | apparmor_parser --add --skip-cache
confine='aa-exec --profile powerless --'
expect "AppArmor: a user namespace can be made" 0 "^65534$" unshare --user id -u
expect "AppArmor: cr_run leaves the job its user" 0 "^1000$" ./probe blcr cr_run -- id -u

as_user sh -c 'echo $$ >pid; exec ./probe blcr cr_run -- ./probe doctor --subject two-threads' >/dev/null 2>&1 &
until [ -e ready ]; do sleep 1; done
expect "AppArmor: a job that would not restart is not killed" 1 "not killed.*probe doctor" \
    ./probe checkpoint "$(cat pid)" -o image --kill
touch go
wait $!
expect "AppArmor: the doctor finds the restriction" 0 "restart  *only a lone thread" ./probe doctor
also "user namespaces  *denied"
