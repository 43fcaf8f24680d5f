#!/bin/bash
# Hosts that run a real sshd, for testing and measuring surveys. Needs root, openssh-server and iproute2.
# They live in private network, mount and PID namespaces, with throwaway keys, and end together.
#
#   ssh-hosts.sh DIR up HOST...       start them, print "ready", and keep them until stdin closes
#   ssh-hosts.sh DIR run COMMAND...   run a command on the machine that can reach them, with DIR/config for ssh -F
#   ssh-hosts.sh DIR shape RATE       limit the link to gw, as in 1mbit
#   ssh-hosts.sh DIR sent             print the bytes that have crossed that link towards gw
#   ssh-hosts.sh DIR link up|down     plug or unplug it
#   ssh-hosts.sh DIR cut              end every connection over it, losing what was on its way
#
#   here -+- near1 near2 hung i686 dead         A host's home is DIR/homes/HOST; far2 shares far1's.
#         +- gw -- far1 far2 far3               near1 lacks a library that Probe is linked with.
set -euo pipefail

script=$(readlink -f "$0")
state=$(readlink -f "$1")
PATH=$PATH:/usr/sbin:/sbin
readonly user_id=2001
declare -rA address=(
    [near1]=10.0.0.11 [near2]=10.0.0.12 [hung]=10.0.0.13 [i686]=10.0.0.14 [dead]=10.0.0.15
    [gw]=10.1.0.2 [far1]=10.2.0.11 [far2]=10.2.0.12 [far3]=10.2.0.13
)

write_settings() {
    local host
    chmod 755 "$state"
    install -d -m 755 "$state"/{home,homes}
    for key in host user; do [[ -f $state/$key-key ]] || ssh-keygen -q -t ed25519 -N '' -f "$state/$key-key"; done
    echo "tested $(cat "$state/host-key.pub")" >"$state/known_hosts"
    { grep -v ":$user_id:" /etc/passwd; echo "tester:*:$user_id:$user_id::$state/home:/bin/sh"; } >"$state/passwd"
    printf '%s\n' "HostKey $state/host-key" "AuthorizedKeysFile $state/user-key.pub" \
        'StrictModes no' 'PasswordAuthentication no' 'AllowUsers tester' >"$state/sshd_config"
    {
        for host in "${!address[@]}"; do printf '%s\n' "Host $host" "HostName ${address[$host]}"; done
        printf '%s\n' 'Host far*' 'ProxyJump gw' 'Host *' 'User tester' 'HostKeyAlias tested' \
            "UserKnownHostsFile $state/known_hosts" 'UpdateHostKeys no' 'IdentityAgent none' \
            "IdentityFile $state/user-key"
    } >"$state/config"
    chmod 644 "$state"/{known_hosts,passwd,user-key.pub}
}

let_gateway_log_in() {
    local folder=$state/homes/gw/.ssh
    mkdir -p "$folder"
    cp "$state/user-key" "$folder/id_ed25519"
    grep -v IdentityFile "$state/config" >"$folder/config"
    chmod -R go= "$folder"
    chown -R "$user_id" "$folder"
}

# bridge NAMESPACE NAME ADDRESS
bridge() {
    ip -n "$1" link add "$2" up type bridge
    ip -n "$1" address add "$3/24" dev "$2"
}

connect() {
    local host=$1 from=here
    ip netns add "$host"
    [[ $host == far* ]] && from=gw
    ip -n "$from" link add "to-$host" up type veth peer name eth0 netns "$host"
    ip -n "$host" address add "${address[$host]}/24" dev eth0
    ip -n "$host" link set eth0 up
    if [[ $host == gw ]]; then
        ip address add 10.1.0.1/24 dev to-gw
        bridge gw lan 10.2.0.1
    else
        ip -n "$from" link set "to-$host" master lan
    fi
}

# Runs in the host's own namespaces.
serve() {
    local host=$1 sshd=(/usr/sbin/sshd -f "$state/sshd_config" -E "$state/$1.log" -o "PidFile /run/$1.pid")
    install -d -m 755 -o "$user_id" "$state/homes/${host/far2/far1}"
    mount --bind "$state/homes/${host/far2/far1}" "$state/home"
    case $host in
    dead) return ;;
    hung) sshd+=(-o 'ForceCommand sleep 1000') ;;
    i686) sshd=(setarch i686 "${sshd[@]}") ;;
    near1) mount --bind /dev/null "$(readlink -f /lib/x86_64-linux-gnu/libgcc_s.so.1)" ;;
    gw) let_gateway_log_in ;;
    esac
    "${sshd[@]}"
    until [[ -s /run/$host.pid ]]; do sleep 0.05; done
}

# The first process of the namespaces. List gw before the hosts behind it.
hold() {
    local host
    mount -t tmpfs -o mode=755 none /run
    install -d -m 755 /run/sshd
    # A mount on /etc/passwd alone would vanish when a package adds a user outside.
    cp -a /etc /run/etc
    cp --remove-destination "$state/passwd" /run/etc/passwd
    mount --bind /run/etc /etc
    ip netns attach here 1
    bridge here lan 10.0.0.1
    for host; do
        connect "$host"
        ip netns exec "$host" "$script" "$state" serve "$host" </dev/null
    done
    echo ready
    cat >/dev/null
}

# Runs in the namespaces: ends everything on gw but its listener.
end_connections() {
    ip -n gw link set eth0 down
    ip netns pids gw | { grep -vxFf /run/gw.pid || true; } | xargs -r kill -KILL 2>/dev/null || true
    ip -n gw link set eth0 up
}

here() { exec nsenter --target "$(cat "$state/pid")" --net "$@"; }
inside() { here --mount --pid="/proc/$(cat "$state/pid")/ns/pid_for_children" "$@"; }

case $2 in
up)
    write_settings
    echo $$ >"$state/pid"
    exec unshare --net --mount --pid --fork --mount-proc --kill-child "$script" "$state" hold "${@:3}"
    ;;
run) here "${@:3}" ;;
shape) here tc qdisc replace dev to-gw root tbf rate "$3" burst 16kb latency 200ms ;;
sent) awk '$1 == "to-gw:" { print $10 }' "/proc/$(cat "$state/pid")/net/dev" ;;
link) inside ip -n gw link set eth0 "$3" ;;
cut) inside "$script" "$state" end_connections ;;
hold | serve | end_connections) "${@:2}" ;;
*) echo "$0: unknown command $2" >&2; exit 2 ;;
esac
