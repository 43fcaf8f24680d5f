#!/bin/bash
# Starts a Slurm cluster for the tests, unless it is running: nodes n1, n2 and n3. Needs root.
#
#   slurm-up.sh [up | down]
#   slurm-up.sh root COMMAND...    run a command in the cluster, as its administrator
#   slurm-up.sh user COMMAND...    the same, as the owner of test jobs, in /tmp/probe-slurm/jobs
set -euo pipefail

state=/tmp/probe-slurm
packages=(slurm-wlm munge iproute2 procps python3-venv)
readonly snakemake=/tmp/probe-snakemake
variables=(SLURM_CONF="$state/etc/slurm.conf")

# With the system's Python, which the owner of test jobs can read.
install_programs() {
    [[ ! -e $snakemake/complete ]] || return 0
    /usr/bin/python3 -m venv --clear "$snakemake"
    "$snakemake/bin/pip" install --quiet 'snakemake==9.27.*' 'snakemake-executor-plugin-slurm==2.8.*'
    touch "$snakemake/complete"
}

configure() {
    name_host_and_user controller n1 n2 n3
    # Slurm resolves names with AI_ADDRCONFIG, which does not count 127.0.0.1 as having IPv4.
    ip address add 127.0.0.2/8 dev lo
    mount -t tmpfs -o mode=755 none /run
    install -d -m 755 /run/munge "$state"/spool/{controller,n1,n2,n3}
    mungekey --create --keyfile /run/munge/key
    munged --key-file /run/munge/key --log-file /run/munge/log --seed-file /run/munge/seed
    cat >"$state/etc/slurm.conf" <<EOF
ClusterName=test
SlurmctldHost=controller(127.0.0.1)
SlurmUser=root
StateSaveLocation=$state/spool/controller
SlurmctldPidFile=/run/slurmctld.pid
SlurmctldLogFile=$state/controller.log
SlurmdSpoolDir=$state/spool/%n
SlurmdPidFile=/run/slurmd-%n.pid
SlurmdLogFile=$state/%n.log
MailProg=/bin/true
MpiDefault=none

# No cgroups, and the nodes are as large as they are declared to be.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU

# A requeued job waits until its credential has expired.
AuthType=auth/munge
AuthInfo=cred_expire=5
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ReturnToService=2
KillWait=30

NodeName=n[1-3] NodeHostname=controller NodeAddr=127.0.0.1 Port=[17001-17003] CPUs=2 RealMemory=2000
PartitionName=main Nodes=ALL Default=YES MaxTime=INFINITE State=UP PreemptMode=OFF

# A job in the first of these gets its warning signal when one in the second wants its node.
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmctldParameters=preempt_send_user_signal
PartitionName=preemptible Nodes=ALL Hidden=YES PriorityTier=1 GraceTime=120
PartitionName=urgent Nodes=ALL Hidden=YES PriorityTier=2
EOF
    # Snakemake takes SLURM_CONF away from its job steps.
    ln -sf "$state/etc/slurm.conf" /etc/slurm/slurm.conf
    slurmctld
    for node in n1 n2 n3; do slurmd -N "$node"; done
}

healthy() {
    [[ $(pgrep --count --exact slurmd) == 3 ]] &&
        [[ $(sinfo --noheader --partition=main --Node --format=%t | grep -cxE 'idle|mix|alloc|comp') == 3 ]]
}

# shellcheck source=.ci/cluster.sh
source "$(dirname "$0")/cluster.sh"
main "$@"
