#!/bin/sh
# Build the image, and run each program on three containers. Exits with the job's code.
#   ./run.sh                     the heat solver, then the tour
#   ./run.sh examples/sgd.py     any program in the image
set -eu
cd "$(dirname "$0")"
[ $# -gt 0 ] || set -- examples/heat.py examples/compose/tour.py

if docker compose version >/dev/null 2>&1; then
    compose() { docker compose "$@"; }
else
    compose() { docker-compose "$@"; }
fi

ACTORMPI_SECRET=$(od -An -N32 -tx1 /dev/urandom | tr -d ' \n')
export ACTORMPI_SECRET PROGRAM
trap 'compose down --timeout 2' EXIT
trap 'exit 130' INT TERM

compose build
for PROGRAM; do
    # Not --exit-code-from, which would stop the other containers as soon as one has finished.
    compose up --force-recreate
    for container in $(compose ps --all --quiet); do
        code=$(docker wait "$container")
        [ "$code" -eq 0 ] || exit "$code"
    done
done
