#!/bin/bash
# Run a program on two nodes: `sbatch job.sbatch app.py ARGS`, with actormpi's python on PATH.
#SBATCH --job-name=actormpi
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --time=10
set -eu

# srun hands the environment to every task. Rank, size and coordinator come from Slurm.
ACTORMPI_SECRET=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export ACTORMPI_SECRET

srun --kill-on-bad-exit python "$@"
