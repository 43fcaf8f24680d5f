# shellcheck shell=sh
# A node's half of a survey. Each request is a call of one function, which sets $answer to "ok [TEXT]" or
# "damaged". Any other output explains a failure. Comments and indentation are removed before it is sent.
exec 2>&1
umask 077
unset LD_PRELOAD LD_LIBRARY_PATH PROBE_SOCKET CDPATH

reply() { printf '\n@probe %s\n' "$1"; }

# The shell reads ahead in a script, but `read` does not: so a request may be followed by raw bytes.
serve() {
    reply ok
    while read -r line; do eval "request $line"; done
}

request() {
    answer=failed
    "$@"
    reply "$answer"
}

# Runs a long request, showing meanwhile that the node is alive.
slowly() {
    while sleep 1; do reply alive; done &
    heartbeat=$!
    "$@" </dev/null
    kill "$heartbeat"
    wait "$heartbeat" 2>/dev/null
}

enter() {
    set -- "$1/probe-$(id -u)"
    mkdir -p -- "$1" && [ ! -L "$1" ] && cd -- "$1" && [ -O . ] && [ -w . ]
}

# Removes what surveys have left unused for 30 days, and nothing else that the folder may hold.
expire() {
    digest='????????????????????????????????'
    find . -maxdepth 1 -mtime +30 \( -name "probe-$digest" ! -name 'probe-*[!0-9a-f]*' \
        -o -name "runner-$digest" -o -name "runner-$digest.d" -o -name 'jobs-??????' \
        -o -name 'lock-????????-????-????-????-????????????' \) -exec rm -rf {} +
}

# hello TOKEN [FOLDER]: enters the cache. Nodes that share it answer with the same token.
hello() {
    for tool in dd grep gzip head; do
        command -v "$tool" >/dev/null || { echo "it has no $tool"; return; }
    done
    if [ -n "$2" ]; then enter "$2"; else
        enter "${XDG_CACHE_HOME:-$HOME/.cache}" || enter "${TMPDIR:-/tmp}"
    fi || { echo "it has no private folder for a cache; name one with --cache-dir"; return; }
    ln -sn "$1" token 2>/dev/null
    expire 2>/dev/null
    answer="ok $(readlink token) $PWD"
}

ping() { answer=ok; }
platform() { answer="ok $(uname -sm)"; }
discard() { head -c "$1" >/dev/null && answer=ok; }
size() { touch "$1" && answer="ok $(wc -c <"$1")"; }

# receive FILE OFFSET LENGTH. It writes in place, so that a writer left over from a cut connection does no harm.
# After a failure the rest of the bytes must not be taken for requests.
receive() {
    { dd bs=1 seek="$2" count=0 conv=notrunc 2>/dev/null && head -c "$3"; } 1<>"$1" || { reply failed; exit; }
    answer=ok
}

# verify FILE LENGTH CRC: a gateway has no runner, and checks its copy by the CRC-32 that ends gzip's output.
verify() {
    found=$(head -c "$2" "$1" | gzip -1 | tail -c 8 | head -c 4 | od -An -tx1 | tr -d ' ')
    [ "$found" = "$3" ] || rm -f "$1"
    answer=ok
}

# relay FILE OFFSET SSH_ARGUMENT...: a gateway passes the rest of a file on.
relay() {
    file=$1 offset=$2
    shift 2
    tail -c "+$((offset + 1))" "$file" | ssh "$@" && answer=ok
}

launch() {
    folder=./$1.d
    shift
    if [ -f "$folder/loader" ]; then
        "$folder/loader" --library-path "$folder" "$folder/probe" "$@"
    else
        "$folder/probe" "$@"
    fi
}

ready() { touch -c "$1" "$1.d" && launch "$1" --version | grep -q '^probe' && answer=ok; }

# unpack RUNNER NAME:LENGTH...
unpack() {
    runner=$1 offset=1
    shift
    gzip -t <"$runner" || { rm -f "$runner"; answer=damaged; return; }
    mkdir -p "$runner.d" || return
    for member; do
        file=$(mktemp "$runner.d/XXXXXX") || return
        gzip -dc <"$runner" 2>/dev/null | tail -c "+$offset" 2>/dev/null | head -c "${member#*:}" >"$file" ||
            { rm -f "$file"; return; }
        chmod 700 "$file" && mv -f "$file" "$runner.d/${member%:*}" || return
        offset=$((offset + ${member#*:}))
    done
    ready "$runner" || echo "the runner does not start in $PWD; if programs may not run there, use --cache-dir"
}

# replay RUNNER PROBE LENGTH DIGEST OPTION...
replay() {
    runner=$1 file=$2 length=$3 digest=$4
    shift 4
    found=$(head -c "$length" "$file" | launch "$runner" digest) || return
    [ "$found" = "$digest" ] || { rm -f "$file"; answer=damaged; return; }
    # Replays on one machine would slow each other, and one may be left over from a cut connection.
    result=$({
        flock -w 30 9 2>/dev/null
        head -c "$length" "$file" 2>/dev/null | launch "$runner" run - --json "$@"
    } 9>"lock-$(cat /proc/sys/kernel/random/boot_id)") &&
        answer="ok $(printf %s "$result" | tr -d '\n')"
}
