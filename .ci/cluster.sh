# shellcheck shell=bash
# What the test clusters share. Each lives in private network, host-name, mount and PID namespaces:
# its daemons can be reached on their own loopback only, and end together.
#
# The script that sources this one sets `state` (a folder), `packages` and `variables` (arrays),
# and defines `configure`, which runs inside the namespaces, and `healthy`.
# It may define `install_programs`, for what the packages do not bring.

: "${state:?}" "${packages:?}" "${variables:?}"
readonly job_uid=2001

# The first process of the namespaces, if the cluster is running.
first_process() {
    local holder
    holder=$(cat "$state/holder.pid" 2>/dev/null) &&
        grep -qaF "$state" "/proc/$holder/cmdline" 2>/dev/null &&
        pgrep --parent "$holder"
}

inside() {
    local first
    first=$(first_process) || { echo "the cluster is not running; start it with $0" >&2; return 1; }
    nsenter --target "$first" --net --uts --mount --pid --wdns="$state/jobs" \
        env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin "${variables[@]}" "$@"
}

eventually() {
    local deadline=$((SECONDS + 120))
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || { echo "gave up waiting for: $*" >&2; return 1; }
        sleep 0.2
    done
}

# Gives the namespaces their host name, any other names for loopback, and the user who owns test jobs.
name_host_and_user() {
    ip link set lo up
    hostname "$1"
    # A mount on /etc/passwd alone would vanish when a package adds a user outside, which replaces that file.
    local copy=$state/private-etc
    mkdir "$copy"
    mount -t tmpfs tmpfs "$copy"
    cp -a /etc/. "$copy"
    rm -f "$copy"/{hosts,passwd,group}
    echo "127.0.0.1 $* localhost" >"$copy/hosts"
    { cat /etc/passwd; echo "job:x:$job_uid:$job_uid::$state/jobs:/bin/sh"; } >"$copy/passwd"
    { cat /etc/group; echo "job:x:$job_uid:"; } >"$copy/group"
    chmod 644 "$copy"/{hosts,passwd,group}
    mount --bind "$copy" /etc
}

install_packages() {
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "${packages[@]}" 2>&1 | sort -u) == installed ]] ||
        DEBIAN_FRONTEND=noninteractive RUNLEVEL=1 \
            apt-get -o DPkg::Lock::Timeout=600 install -y --no-install-recommends "${packages[@]}"
}

has_own_proc() { [[ $(cat "/proc/$(first_process)/comm") == bash ]]; }
is_down() { ! first_process; }

down() {
    local first
    first=$(first_process) || return 0
    kill -KILL "$first"
    eventually is_down
}

up() {
    install_packages
    if declare -F install_programs >/dev/null; then install_programs; fi
    if inside "$script" healthy >/dev/null 2>&1; then return; fi
    down
    rm -rf "${state:?}"
    install -d -m 755 "$state" "$state/etc" "$state/spool"
    install -d -m 755 -o "$job_uid" -g "$job_uid" "$state/jobs"
    # The first process only reaps orphans. Its last argument marks it as ours.
    setsid unshare --net --uts --mount --pid --fork --mount-proc --kill-child \
        bash -c 'while true; do sleep 3600 & wait; done' "$state" </dev/null >"$state/holder.log" 2>&1 &
    echo $! >"$state/holder.pid"
    eventually has_own_proc
    inside "$script" configure </dev/null >"$state/configure.log" 2>&1 || { cat "$state/configure.log" >&2; return 1; }
    eventually inside "$script" healthy
}

main() {
    script=$(readlink -f "$0")
    case ${1:-up} in
    up | down | configure | healthy) "${1:-up}" ;;
    root) inside HOME=/root "${@:2}" ;;
    user) inside HOME="$state/jobs" USER=job setpriv --reuid "$job_uid" --regid "$job_uid" --clear-groups "${@:2}" ;;
    *) echo "usage: $0 [up | down | root COMMAND... | user COMMAND...]" >&2; return 2 ;;
    esac
}
