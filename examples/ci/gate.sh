#!/usr/bin/env bash
# Usage: gate.sh SUITE BASELINE CANDIDATE [RUN OPTIONS]
# Fails with 3 if the candidate model scores under FAIL_UNDER, or is worse than the baseline by more than MARGIN.
# It writes junit.xml for the CI's list of tests, and summary.md for the pull request.
set -euo pipefail
usage='give a suite, the baseline model and the candidate model'
suite=${1:?$usage} baseline=${2:?$usage} candidate=${3:?$usage} edgeval=${EDGEVAL:-edgeval}
shift 3

# A store of its own, so that each label names just one model.
store=$(mktemp -d)
trap 'rm -r "$store"' EXIT
db=(--db "$store/gate.db")

status=0
"$edgeval" run "$suite" --model "$baseline" --label baseline "${db[@]}" "$@" >/dev/null
"$edgeval" run "$suite" --model "$candidate" --label candidate "${db[@]}" "$@" \
    --fail-under "${FAIL_UNDER:-0.5}" --format junit >junit.xml || status=$?
"$edgeval" compare baseline candidate "${db[@]}" \
    --fail-on-regression --margin "${MARGIN:-0.02}" --format md >summary.md || status=$((status ? status : $?))
# A candidate with no score at all cannot be compared.
[ -s summary.md ] || "$edgeval" table "${db[@]}" --format md >summary.md
exit "$status"
