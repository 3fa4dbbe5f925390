#!/usr/bin/env bash
# Train in N processes on this machine. See launch.sh for several machines.
set -eu
[ $# -ge 2 ] || { echo "usage: $0 CONFIG N [options of train.py]" >&2; exit 2; }
exec "$(dirname "$0")/launch.sh" "$2" train.py "$1" "${@:3}"
