#!/bin/sh
# The start of each script that tries Probe as a plain user, which must define as_user. Usage: SCRIPT PROBE
set -eu
work=$(mktemp -d)
cp "$1" "$work/probe"
chmod 777 "$work"
cd "$work"

# Usage: expect WHAT STATUS WORDS COMMAND...
expect() {
    what=$1 wanted=$2 words=$3 status=0
    shift 3
    as_user "$@" >said 2>&1 || status=$?
    if [ "$status" != "$wanted" ] || ! grep -q "$words" said; then
        echo "FAILED: $what: status $status"
        cat said
        exit 1
    fi
    echo "ok: $what"
}
