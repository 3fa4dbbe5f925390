#!/usr/bin/env bash
# launch.sh N TOOL [ARGS...]: run a tool of this folder in N processes under torchrun.
# On several machines, set NNODES, NODE_RANK, MASTER_ADDR and PORT on each.
set -eu
tools=$(cd "$(dirname "$0")" && pwd)
python=python3
if [ -z "${VIRTUAL_ENV:-}" ] && [ -x "$tools/../.venv/bin/python" ]; then
    python=$tools/../.venv/bin/python
fi

# Share out the cores. torchrun would give each process one, which starves training on CPUs.
threads=$(($(getconf _NPROCESSORS_ONLN) / $1))
if command -v nvidia-smi >/dev/null || [ "$threads" -lt 1 ]; then threads=1; fi
export OMP_NUM_THREADS=${OMP_NUM_THREADS:-$threads}
export MKL_NUM_THREADS=${MKL_NUM_THREADS:-$OMP_NUM_THREADS}

exec "${PYTHON:-$python}" -m torch.distributed.run \
    --nnodes="${NNODES:-1}" --node-rank="${NODE_RANK:-0}" --nproc-per-node="$1" \
    --master-addr="${MASTER_ADDR:-127.0.0.1}" --master-port="${PORT:-29500}" \
    "$tools/$2" "${@:3}"
