#!/bin/bash
# Start or stop a one-node Slurm that talks over loopback and keeps all its state in one folder.
# Needs root and Debian's slurm-wlm and munge. Usage: one_node_slurm.sh start|stop FOLDER
set -euo pipefail
folder=$2
export SLURM_CONF=$folder/slurm.conf

if [ "$1" = stop ]; then
    scancel --user=root || true
    for daemon in slurmd slurmctld munged; do
        kill "$(cat "$folder/$daemon.pid")" || true
    done
    exit
fi

mkdir -p "$folder"/{state,spool}
node=$(hostname -s)
cat > "$SLURM_CONF" <<CONF
ClusterName=bench
SlurmctldHost=$node(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
SlurmUser=root
AuthInfo=socket=$folder/munge.socket,cred_expire=10
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
KillWait=1
NodeName=$node NodeAddr=127.0.0.1 CPUs=2 RealMemory=4096
PartitionName=all Nodes=ALL Default=YES State=UP
CONF
mungekey --create --keyfile="$folder/munge.key"
munged --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" \
    --pid-file="$folder/munged.pid" --log-file="$folder/munged.log" --seed-file="$folder/munged.seed"
slurmctld
slurmd
for _ in $(seq 60); do
    [ "$(sinfo --noheader --format=%t)" = idle ] && exit
    sleep 0.5
done
cat "$folder"/*.log >&2
exit 1
