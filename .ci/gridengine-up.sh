#!/bin/bash
# Starts a Grid Engine cluster for the tests, unless it is running: queue all.q on host node1. Needs root.
#
#   gridengine-up.sh [up | down]
#   gridengine-up.sh root COMMAND...    run a command in the cluster, as its administrator
#   gridengine-up.sh user COMMAND...    the same, as the owner of test jobs, in /tmp/probe-sge/jobs
set -euo pipefail

state=/tmp/probe-sge
packages=(gridengine-master gridengine-exec gridengine-client iproute2 procps)
variables=(SGE_ROOT="$state/root" SGE_CELL=default SGE_QMASTER_PORT=6444 SGE_EXECD_PORT=6445)
readonly programs=/usr/lib/gridengine defaults=/usr/share/gridengine

# Copies Grid Engine's "key value" lines from stdin to stdout, replacing the values of the keys given.
with_settings() {
    local edits=()
    while (($#)); do
        edits+=(-e "s|^$1[[:space:]].*|$1 $2|")
        shift 2
    done
    sed "${edits[@]}"
}

create_spool() {
    local common=$state/root/default/common
    mkdir -p "$common" "$state"/spool/{db,qmaster,execd,tmp}
    ln -s /var/lib/gridengine/{bin,lib,util,utilbin} "$state/root"
    hostname >"$common/act_qmaster"
    with_settings admin_user none spooling_params "$state/spool/db" qmaster_spool_dir "$state/spool/qmaster" \
        <"$defaults/default-bootstrap" >"$common/bootstrap"
    with_settings execd_spool_dir "$state/spool/execd" mailer /bin/true load_report_time 00:00:02 \
        shell_start_mode unix_behavior <"$defaults/default-configuration" |
        sed 's/flush_time=[0-9:]*/flush_time=00:00:01/' >"$state/etc/global"
    "$programs/spoolinit" berkeleydb libspoolb "$state/spool/db" init
    "$programs/spooldefaults" configuration "$state/etc/global"
    "$programs/spooldefaults" complexes "$defaults/util/resources/centry"
    "$programs/spooldefaults" usersets "$defaults/util/resources/usersets"
    "$programs/spooldefaults" managers root
}

configure() {
    name_host_and_user node1
    create_spool
    "$programs/sge_qmaster"
    eventually qconf -sh
    qconf -as node1
    qconf -ssconf | with_settings schedule_interval 0:0:2 flush_submit_sec 1 flush_finish_sec 1 \
        schedd_job_info true >"$state/etc/scheduler"
    qconf -Msconf "$state/etc/scheduler"
    "$programs/sge_execd"
    qconf -sq | with_settings qname all.q hostlist node1 slots 8 rerun TRUE load_thresholds NONE pe_list NONE \
        shell /bin/sh shell_start_mode unix_behavior min_cpu_interval 00:00:03 tmpdir "$state/spool/tmp" \
        >"$state/etc/queue"
    qconf -Aq "$state/etc/queue"
}

healthy() {
    pgrep --exact sge_execd && qstat -f | grep all.q@ | grep -v -e -NA-
}

# shellcheck source=.ci/cluster.sh
source "$(dirname "$0")/cluster.sh"
main "$@"
