#!/usr/bin/env bash
# One run on several Slurm nodes, with a process for each GPU. UNTRIED: it has not met a cluster.
#
#   sbatch scripts/launch_slurm.sh ppo/cartpole-gpu --seeds 256 --out /shared/runs/first
#
# --out must be on a file system that every node mounts. Submit the same line again to go on.
#SBATCH --job-name=jaxrl
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
# Two minutes before the time limit, every process gets SIGTERM, and they save together.
#SBATCH --signal=TERM@120
#SBATCH --requeue
set -euo pipefail

# Slurm's variables give each process its number and the first node's name. A node's GPUs are
# divided among its processes, so --ntasks-per-node=1 works too.
srun jaxrl train "$@" --coordinator auto
