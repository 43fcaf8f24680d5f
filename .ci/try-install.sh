#!/usr/bin/env bash
# Installs Probe in each of the ways that users do, into a scratch folder, and runs the main job there.
# Needs root, and what `cargo xtask dist` has built. Usage: try-install.sh [tarball | deb | wheel | chroot | cargo]...
set -euo pipefail

checkout=$(cd "$(dirname "$0")/.." && pwd)
target=${CARGO_TARGET_DIR:-$checkout/target}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
cd "$scratch"
unset PROBE_SOCKET

# About three seconds of work for bzip2, on a fast core.
seq 8000000 >numbers.txt
expected=$(bzip2 --stdout numbers.txt | sha256sum)

record() {
    rm -f job.probe
    [[ $("$1" record -o job.probe -- bzip2 --stdout numbers.txt | sha256sum) == "$expected" ]]
}

# Reads the output of `probe run --json`.
is_a_prediction() {
    jq --exit-status '.predicted_seconds > 0 and .quality >= 90' >/dev/null
}

main_job() {
    local bin=$1/bin name
    record "$bin/probe"
    "$bin/probe" run --json job.probe | is_a_prediction
    for name in cr_run cr_checkpoint cr_restart; do
        "$bin/$name" --help >/dev/null
    done
}

has_its_manual() {
    man --manpath "$1/share/man" --where probe probe-record cr_checkpoint >/dev/null
    test -s "$1/share/bash-completion/completions/probe"
    compgen -G "$1/lib/systemd/system/*.service" >/dev/null
}

try_tarball() {
    mkdir prefix
    tar -xzf "$target"/dist/probe-*.tar.gz -C prefix --strip-components=1
    has_its_manual "$PWD/prefix"
    main_job "$PWD/prefix"
}

try_deb() {
    mkdir -p system/var/lib/dpkg
    dpkg --root="$PWD/system" --log=/dev/null --install "$target"/dist/probe_*.deb
    has_its_manual "$PWD/system/usr"
    grep --quiet '^profile probe "/usr/bin/probe"' system/usr/share/apparmor/extra-profiles/probe
    main_job "$PWD/system/usr"
    dpkg --root="$PWD/system" --log=/dev/null --purge probe
    test ! -e system/usr/bin/probe
}

try_wheel() {
    python3 -m venv environment
    environment/bin/pip install --quiet --no-index "$target"/dist/probe_predict-*.whl
    environment/bin/python "$checkout/.ci/try_wheel.py"
}

# The jail holds the binary, /proc and /dev. It has no list of users, so nobody goes by number.
# The mounts are private, and end with the command.
try_chroot() {
    [[ -e job.probe ]] || record "$target/dist/bin/probe"
    mkdir -p jail/proc jail/dev
    cp "$target/dist/bin/probe" jail/
    unshare --mount --propagation private sh -ec '
        mount -t proc none jail/proc
        mount --bind /dev jail/dev
        exec chroot --userspec=65534:65534 --groups=65534 jail /probe run --json -' <job.probe |
        is_a_prediction
}

# Without optimisation and in the checkout's build folder, it reuses the dependencies that the tests built.
try_cargo() {
    # Cargo takes what it once built from this address to be current, whatever the commit.
    cargo clean --quiet --manifest-path "$checkout/Cargo.toml" --target-dir "$target" -p probe-common -p probe-daemon
    cargo install --locked --git "file://$checkout" probe-daemon \
        --debug --target-dir "$target" --root "$PWD/cargo"
    main_job "$PWD/cargo"
}

ways=(tarball deb wheel chroot cargo)
for way in "${@:-${ways[@]}}"; do
    "try_$way"
    echo "$way: works"
done
