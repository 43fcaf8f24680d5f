#!/bin/bash
# Starts a personal HTCondor pool for the tests, unless it is running: one machine, node1, with four slots. Needs root.
#
#   htcondor-up.sh [up | down]
#   htcondor-up.sh root COMMAND...    run a command in the pool, as root
#   htcondor-up.sh user COMMAND...    the same, as the owner of the pool and its jobs, in /tmp/probe-htcondor/jobs
set -euo pipefail

state=/tmp/probe-htcondor
packages=(debian-archive-keyring iproute2 patchelf procps)
readonly release=/tmp/probe-htcondor-release
variables=(CONDOR_CONFIG="$state/etc/condor_config" PATH="$release/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin")

# Debian 12 has no HTCondor, and conda-forge's has no daemons. So Debian 13's is unpacked into a folder,
# together with its libraries, and nothing of the system changes.
fetch_release() {
    local work=$1 mirror wanted
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
    [[ $mirror ]] || { echo "apt knows no Debian mirror; on Debian, run apt-get update" >&2; return 1; }
    mkdir -p "$work/lists/partial"
    touch "$work/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg target=Packages] $mirror trixie main" >"$work/sources.list"
    local apt=(apt-get -q -o "Dir::State::lists=$work/lists" -o "Dir::State::status=$work/status" -o "Dir::Cache=$work"
        -o "Dir::Etc::sourcelist=$work/sources.list" -o Dir::Etc::sourceparts=- -o APT::Sandbox::User=root)
    "${apt[@]}" -q update
    mapfile -t wanted < <("${apt[@]}" --simulate install --no-install-recommends condor |
        awk '$1 == "Inst" && $2 ~ /^(condor$|lib|zlib)/ && $2 !~ /perl|python|^libjs/ { print $2 }')
    (cd "$work" && "${apt[@]}" -q download "${wanted[@]}")
}

install_programs() {
    [[ ! -e $release/complete ]] || return 0
    local work=$release/download libraries=$release/usr/lib/x86_64-linux-gnu file
    rm -rf "$release"
    install -d -m 755 "$release"
    fetch_release "$work"
    for file in "$work"/*.deb; do dpkg-deb --extract "$file" "$release"; done
    for file in "$release"/usr/{bin,sbin,libexec/condor}/condor_*; do
        if [[ ! -L $file ]] && patchelf --print-interpreter "$file" >/dev/null 2>&1; then
            patchelf --set-interpreter "$libraries/ld-linux-x86-64.so.2" \
                --force-rpath --set-rpath "$libraries:$release/usr/lib:$release/usr/lib/condor" "$file"
        fi
    done
    rm -rf "$work"
    touch "$release/complete"
}

configure() {
    name_host_and_user node1
    install -d -m 755 -o "$job_uid" -g "$job_uid" "$state"/spool/{,log,spool,execute}
    cat >"$state/etc/condor_config" <<EOF
RELEASE_DIR = $release/usr
LIBEXEC = $release/usr/libexec/condor
LOCAL_DIR = $state/spool
LOCK = \$(LOG)
RUN = \$(LOG)
CONDOR_IDS = $job_uid.$job_uid
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD
CONDOR_HOST = 127.0.0.1
NETWORK_INTERFACE = 127.0.0.1
ENABLE_IPV6 = false
CONDOR_DEVELOPERS = NONE
CONDOR_DEVELOPERS_COLLECTOR = NONE
MAIL = /bin/true
ENABLE_URL_TRANSFERS = false
JAVA =
BASE_CGROUP =
RUNBENCHMARKS = false

SEC_DEFAULT_AUTHENTICATION_METHODS = FS
ALLOW_READ = *
ALLOW_WRITE = *
ALLOW_DAEMON = *
ALLOW_NEGOTIATOR = *
ALLOW_ADMINISTRATOR = *

NUM_CPUS = 4
MEMORY = 8000
use FEATURE : PartitionableSlot

# Jobs are matched, and matched again, without delay.
NEGOTIATOR_INTERVAL = 1
NEGOTIATOR_CYCLE_DELAY = 1
NEGOTIATOR_MIN_INTERVAL = 1
SCHEDD_INTERVAL = 2
SCHEDD_MIN_INTERVAL = 1
UPDATE_INTERVAL = 2
PERIODIC_EXPR_INTERVAL = 2
EOF
    setpriv --reuid "$job_uid" --regid "$job_uid" --clear-groups "$release/usr/sbin/condor_master"
}

healthy() {
    condor_status -constraint HasFileTransfer -autoformat Machine | grep node1 &&
        condor_status -schedd -autoformat Machine | grep node1
}

# shellcheck source=.ci/cluster.sh
source "$(dirname "$0")/cluster.sh"
main "$@"
