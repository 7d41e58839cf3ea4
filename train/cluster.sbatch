#!/usr/bin/env bash
# From the checkout, after `make setup`: sbatch train/cluster.sbatch train-vector --model llava-next-8b --batch-size 16
# Flags before the script's name change the shape, as in: sbatch --nodes 1 --partition gpu train/cluster.sbatch ...
#SBATCH --job-name=mogr
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

# A requeued job resumes, even if it first started afresh.
if ((${SLURM_RESTART_COUNT:-0} > 0)); then set -- "$@" --no-overwrite; fi
exec srun --kill-on-bad-exit .venv/bin/mogr "$@"
