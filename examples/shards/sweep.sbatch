#!/usr/bin/env bash
#SBATCH --job-name=edgeval
#SBATCH --output=shard-%a.log
#
# Usage: sbatch --wait --array=1-N sweep.sbatch SUITE... --model M [RUN OPTIONS]; edgeval merge shard-*.db
# Each job has its own store, since SQLite's locks are not safe on a network file system. To resume
# only some shards, name them in --array and give the total as SHARDS=N.
set -euo pipefail
part=${SLURM_ARRAY_TASK_ID:?submit this with sbatch --array=1-N}
exec "${EDGEVAL:-edgeval}" run "$@" --shard "$part/${SHARDS:-$SLURM_ARRAY_TASK_MAX}" --db "shard-$part.db"
