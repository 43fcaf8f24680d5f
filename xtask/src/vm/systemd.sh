#!/bin/sh
# Installs the Debian package under a running systemd, and takes the daemon through its life as the manual does.
set -eu
trap '[ $? = 0 ] || journalctl --no-pager --unit probe' EXIT
install -m 755 /run/exchange/busy /usr/local/bin/busy
install -d -o 65534 /srv/user
cd /srv/user
# Debian's kernel denies performance events even to the capabilities that are meant for them.
sysctl -q kernel.perf_event_paranoid=2

as_user() { setpriv --reuid=65534 --regid=65534 --clear-groups "$@"; }
property() { systemctl show --value --property "$1" probe; }
job_is() { as_user probe jobs show "$1" --json 2>/dev/null | jq --exit-status "$2" >/dev/null; }
has_event() { as_user probe events --job "$1" --kind "$2" --no-follow | grep -q .; }
has_logged() { journalctl --unit probe | grep -q "$1"; }

# Usage: expect WHAT COMMAND...: the command succeeds, sooner or later.
expect() {
    what=$1
    shift
    for _ in $(seq 90); do
        if "$@"; then echo "ok: $what"; return; fi
        sleep 1
    done
    echo "FAILED: $what"
    exit 1
}

# The triggers would index all of the host's man pages.
dpkg --no-triggers --install /run/exchange/probe.deb >/dev/null
expect "the package starts nothing" test "$(property ActiveState)" = inactive
systemctl enable --now probe
as_user probe jobs >/dev/null
echo "ok: a user's command is answered as soon as the unit is active"
expect "the state directory is private" test "$(stat -c %a /var/lib/probe)" = 700

as_user sh -c 'exec busy >said' &
expect "the program runs" test -s said
program=$(cat said)
job=$(as_user probe record --detach --pid "$program")
expect "a user's recording takes a snapshot" has_event "$job" window_captured
worker=$(cut -d' ' -f1 "/proc/$(property MainPID)/task/$(property MainPID)/children")
expect "its worker samples with eBPF" grep -qs prog_id "/proc/$worker/fdinfo/"*
expect "its worker is in the user's cgroup" cmp -s "/proc/$worker/cgroup" "/proc/$program/cgroup"
sleep 10
as_user probe jobs stop "$job" >/dev/null
expect "the recording leaves a probe" job_is "$job" '.state == "finished" and .probe == 1'

systemctl kill --kill-whom=main --signal=KILL probe
expect "systemd starts a killed daemon again" job_is "$job" '.state == "finished"'
as_user probe jobs fetch "$job" -o kept.probe
as_user probe run kept.probe --json | jq --exit-status '.predicted_seconds > 0' >/dev/null
echo "ok: the kept probe runs"

echo 'nonsense' >/etc/probe/daemon.toml
expect "a reload refuses a mistake" sh -c '! systemctl reload probe 2>/dev/null'
printf '%s\n' '[[watch.rule]]' 'name = "busy"' 'executable = "busy"' 'user = "nobody"' 'after = "1s"' 'duration = "1h"' \
    >/etc/probe/daemon.toml
systemctl reload probe
expect "a reload starts the tracepoints" has_logged 'source="ebpf"'
expect "a rule records the program" job_is $((job + 1)) '.rule == "busy" and .state == "running"'

systemctl stop probe
expect "the daemon stops cleanly" test "$(property Result)" = success -a ! -e /run/probe/probe.sock
kill -USR1 "$program"
expect "the program is unharmed" grep -q unharmed said

systemctl disable probe
dpkg --no-triggers --purge probe >/dev/null
expect "purging the package leaves the kept probe" cmp -s kept.probe /var/lib/probe/probes/kept-1-*
