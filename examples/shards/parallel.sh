#!/usr/bin/env bash
# Usage: parallel.sh N SUITE... --model M [RUN OPTIONS]
# Runs a sweep as N shards with GNU Parallel, and merges them into edgeval.db. Run it again to resume.
# For boards, set PARALLEL='--sshlogin 1/orin1,1/orin2 --return shard-{}.db'.
set -euo pipefail
shards=${1:?give the number of shards, then the options of edgeval run} edgeval=${EDGEVAL:-edgeval}
shift
status=0
seq "$shards" | parallel --quote "$edgeval" run "$@" --shard "{}/$shards" --db 'shard-{}.db' >/dev/null || status=1
# A shard with outages still has results.
"$edgeval" merge shard-*.db
exit "$status"
