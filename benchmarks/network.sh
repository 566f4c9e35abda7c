#!/bin/bash
# Run benchmarks between two network namespaces, which end with this script. Needs root and iproute2.
#   benchmarks/network.sh unlimited '^(send|allreduce|stream) .* (tcp|plaintext)$'
#   benchmarks/network.sh 1gbit '^(send|allreduce) \d+MiB (tcp|plaintext)$'
set -eu
if [ -n "${BENCHMARK_HOSTS:-}" ]; then
    # The launchers call this script in place of ssh: options, a host, and a command for its shell.
    until [[ $1 == 10.0.0.[12] ]]; do shift; done
    host=node${1##*.}
    shift
    exec nsenter --net="/run/netns/$host" unshare --uts sh -c "hostname $host; $*"
fi
if [ $$ -ne 1 ]; then
    exec unshare --net --mount --uts --pid --fork --kill-child --mount-proc bash "$0" "$@"
fi
rate=${1:?give a rate, such as 1gbit or unlimited, and then the arguments of python -m benchmarks}
shift
mount -t tmpfs tmpfs /run
hostname node1
ip netns attach node1 1
ip netns add node2
ip link add eth0 type veth peer name eth0 netns node2
for i in 1 2; do
    ip -n "node$i" address add "10.0.0.$i/24" dev eth0
    ip -n "node$i" link set eth0 up
    ip -n "node$i" link set lo up
    if [ "$rate" != unlimited ]; then
        tc -n "node$i" qdisc add dev eth0 root tbf rate "$rate" burst 128k latency 20ms
    fi
done
cd "$(dirname "$0")/.."
BENCHMARK_HOSTS="10.0.0.1 10.0.0.2" .venv/bin/python -m benchmarks "$@"
