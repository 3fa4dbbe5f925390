#!/usr/bin/env bash
# Evaluate in N processes on this machine. See launch.sh for several machines.
set -eu
[ $# -ge 3 ] || { echo "usage: $0 CONFIG CHECKPOINT N [options of test.py]" >&2; exit 2; }
exec "$(dirname "$0")/launch.sh" "$3" test.py "$1" "$2" "${@:4}"
