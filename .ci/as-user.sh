#!/usr/bin/env bash
# Runs a command as another user, who can read the checkout and Rust's tools even if they lie in a folder such as /root.
# Needs root. Usage: as-user.sh USER COMMAND...
set -euo pipefail

if [[ $1 != --with-own-mounts ]]; then
    exec unshare --mount --propagation slave bash "$0" --with-own-mounts "$@"
fi
user=$2
checkout=$(cd "$(dirname "$0")/.." && pwd)
rust=$(rustc --print sysroot)
become=(setpriv --reuid="$user" --regid="$(id --group "$user")" --init-groups)

# Usage: reveal FOLDER DESCRIPTOR. An empty folder takes the place of the outermost one that is closed to the user.
reveal() {
    local closed='' above=$1
    while above=${above%/*} && [[ -n $above ]]; do
        [[ ! -d $above ]] || "${become[@]}" test -x "$above" || closed=$above
    done
    [[ -z $closed ]] || mount -t tmpfs -o mode=755 none "$closed"
    if [[ ! -d $1 ]]; then
        (umask 022 && mkdir -p "$1")
        mount --no-canonicalize --rbind "/proc/self/fd/$2" "$1"
    fi
}
exec 3<"$checkout" 4<"$rust"
reveal "$checkout" 3
reveal "$rust" 4
exec 3<&- 4<&-
cd "$PWD"

exec "${become[@]}" env --unset=XDG_RUNTIME_DIR --unset=XDG_CACHE_HOME USER="$user" LOGNAME="$user" \
    HOME="$(getent passwd "$user" | cut --delimiter=: --fields=6)" PATH="$rust/bin:/usr/local/bin:/usr/bin:/bin" "${@:3}"
