#!/usr/bin/env bash
# Runs the whole suite as an ordinary user. Root then runs only the tests that need it, or that do more with it.
# Needs root. Usage: tests.sh [FILTER...]
set -euo pipefail
cd "$(dirname "$0")/.."

user=probe-tests
target=${CARGO_TARGET_DIR:-$PWD/target}
id "$user" &>/dev/null || useradd --create-home "$user"
list=$(mktemp)
trap 'rm -f "$list"' EXIT

cargo test --workspace --no-run
mkdir -p "$target/tmp"
# Tests link the binaries into their folders, which the kernel allows only to their owner.
chown -R "$user" "$list" "$target/tmp" "$target"/debug/{probe,cr_run,cr_checkpoint,cr_restart}

status=0
runner="target.'cfg(all())'.runner = ['bash', '$PWD/.ci/as-user.sh', '$user']"
PROBE_TEST_ROOT_LIST=$list cargo test --workspace --tests --no-fail-fast --config "$runner" -- "$@" || status=1
cargo test --workspace --doc -- "$@" || status=1

mapfile -t names < <(sort --unique "$list")
if ((${#names[@]} > 0)); then
    as_root=(cargo test --workspace --test e2e -- --exact "${names[@]}")
    # A name that matched no test would be skipped in silence.
    [[ $("${as_root[@]}" --list | grep --count ': test$') == "${#names[@]}" ]]
    "${as_root[@]}" || status=1
fi
exit "$status"
