#!/bin/bash
# Run examples/slurm/job.sbatch and a plain srun on a two-node Slurm cluster made for the purpose.
# Needs root and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
#   PATH=$PWD/.venv/bin:$PATH tests/network/slurm.sh
set -eu
if [ $$ -ne 1 ]; then
    # In namespaces of its own, the cluster touches no network and ends with this script.
    exec timeout 240 unshare --net --mount --uts --pid --fork --kill-child --mount-proc bash "$0"
fi
root=$(cd "$(dirname "$0")/../.." && pwd)
mount -t tmpfs tmpfs /run
cd /run
export SLURM_CONF=/run/slurm.conf
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=head(10.0.0.9)
SlurmUser=root
AuthInfo=socket=/run/munge.socket
StateSaveLocation=/run/state
SlurmdSpoolDir=/run/spool-%n
SlurmdPidFile=/run/slurmd-%n.pid
MpiDefault=none
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
NodeName=n[1-2] NodeAddr=10.0.0.[1-2] CPUs=4
PartitionName=all Nodes=ALL Default=YES
END
addresses=$'127.0.0.1 localhost\n10.0.0.9 head\n10.0.0.1 n1\n10.0.0.2 n2'
echo "$addresses" >hosts
mount --bind hosts /etc/hosts
hostname head
ip link set lo up
ip link add eth0 up type bridge
ip address add 10.0.0.9/24 dev eth0

mungekey --create --keyfile munge.key
munged --force --key-file /run/munge.key --log-file /run/munge.log \
    --pid-file /run/munge.pid --seed-file /run/munge.seed --socket /run/munge.socket
slurmctld -D >slurmctld.log 2>&1 &
for i in 1 2; do
    ip netns add "n$i"
    ip link add "to-n$i" master eth0 up type veth peer name eth0 netns "n$i"
    # As Debian does it, a node's own name is a loopback address to that node.
    echo "${addresses/10.0.0.$i/127.0.1.1}" >"hosts-n$i"
    mkdir "spool-n$i"
    nsenter --net="/run/netns/n$i" unshare --mount --uts sh -ec "
        hostname n$i
        mount --bind hosts-n$i /etc/hosts
        ip link set lo up
        ip link set eth0 up
        ip address add 10.0.0.$i/24 dev eth0
        exec slurmd -D -N n$i" >"slurmd-n$i.log" 2>&1 &
done
trap 'tail -n 20 /run/*.log /run/*.out' ERR
for _ in $(seq 20); do
    [ "$(sinfo --noheader --states=idle --format=%D)" = 2 ] && break
    sleep 1
done
sinfo --noheader --states=idle --format=%D | grep -qx 2

echo "== two nodes, from the batch script"
sbatch --wait --output=tour.out "$root/examples/slurm/job.sbatch" "$root/examples/compose/tour.py"
grep "4 ranks on 2 hosts" tour.out

echo "== one node, with no setting"
srun --nodes=1 --ntasks=3 python "$root/examples/heat.py" | grep "3 ranks"

export ACTORMPI_JOIN_TIMEOUT=20
od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >secret
echo "== rank 0 is not on the first node"
ACTORMPI_SECRET_FILE=/run/secret srun --distribution=arbitrary --nodelist=n2,n1,n1 --ntasks=3 \
    python "$root/examples/heat.py" | grep "3 ranks"

echo "== an mpi4py program"
echo 'from mpi4py import MPI; print(MPI.COMM_WORLD.allreduce(1), "ranks")' >app.py
ACTORMPI_SECRET_FILE=/run/secret srun --nodes=2 --ntasks=3 python -m actormpi.compat app.py |
    grep "3 ranks"

echo "== a heterogeneous step"
ACTORMPI_SECRET_FILE=/run/secret srun -n 1 -w n2 python "$root/examples/heat.py" : \
    -n 2 -w n1 python "$root/examples/heat.py" | grep "3 ranks"

echo "== at the prompt of an interactive step"
echo "python $root/examples/heat.py; exit" |
    script --quiet --command "srun --nodes=1 --ntasks=3 --pty bash --norc" /dev/null | grep "1 rank"

echo "== two nodes without a secret are refused"
if srun --nodes=2 python "$root/examples/heat.py" 2>refused.out; then
    exit 1
fi
grep -m 1 "Set ACTORMPI_SECRET" refused.out
echo "== passed"
