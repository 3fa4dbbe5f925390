#!/usr/bin/env bash
# Everything that needs a GPU, with no network and no data set. `make gpu-check` runs this.
# Usage: gpu_check.sh [tests] [benchmarks] [compile]. The default is the first two.
set -uo pipefail
cd "$(dirname "$0")/.." || exit
python=${PYTHON:-python3}
out=${OUT:-work_dirs/gpu_check}
export PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1
summary=() status=0

# step NAME SECONDS COMMAND...: run a command for at most so long, and note how it ended.
step() {
    local began=$SECONDS outcome=passed
    timeout --foreground --signal=INT --kill-after=15 "${@:2}"
    case $? in
        0) ;;
        124 | 137) outcome="TIMED OUT" status=1 ;;
        *) outcome=FAILED status=1 ;;
    esac
    summary+=("$1: $outcome after $((SECONDS - began)) s")
}

run_tests() {
    # Processes take turns on a GPU, so more than eight gain nothing.
    OMP_NUM_THREADS=1 step tests 270 "$python" -m pytest -q --tb=short --durations=10 \
        --numprocesses=auto --maxprocesses=8 --dist=worksteal --continue-on-collection-errors \
        -k "(cuda and not test_sanitizers and not test_build) or test_automatic or test_overfit" \
        tests/cli/test_{automatic,families,overfit}.py tests/models tests/ops \
        > "$out/tests.log" 2>&1
    summary+=("$(grep -E '^(FAILED|ERROR) ' "$out/tests.log" | cut -c -200 | head -n 30
        tail -n 1 "$out/tests.log")")
}

# benchmark SECONDS MODULE ARGUMENTS...: each has a process, since a CUDA error spoils all later work.
benchmark() {
    step "${*:2}" "$1" "$python" -m "benchmarks.$2" "${@:3}" --device cuda \
        >> "$out/$part.md" 2>> "$out/$part.log"
}

run_benchmarks() {
    benchmark 40 soft_nms
    benchmark 40 roi_align
    benchmark 60 models --tables aligned
    benchmark 120 models --tables inference
    benchmark 90 models --tables training
    benchmark 60 routes --amp
}

run_compile() {
    benchmark 240 routes xaligned_r18_x19 --amp --compile
    benchmark 300 routes xcornernet_lite_r50_x19 --amp --compile
}

(($#)) || set -- tests benchmarks
for part; do
    declare -F "run_$part" > /dev/null || { echo "Usage: $0 [tests] [benchmarks] [compile]" >&2; exit 2; }
done
"$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' ||
    { echo "gpu-check needs a GPU, and PyTorch finds none." >&2; exit 1; }
mkdir -p "$out" || exit
for part; do
    echo "Running the $part part; its output is in $out/$part.*"
    rm -f "$out/$part.md" "$out/$part.log"
    "run_$part"
    [[ ! -e $out/$part.md ]] || cat "$out/$part.md"
done
printf '%s\n' "" "${summary[@]}" | tee "$out/summary.txt"
exit $status
