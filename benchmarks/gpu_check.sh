#!/usr/bin/env bash
# Everything that needs a GPU, with no network and no data set. `make gpu-check` runs this.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
out=${OUT:-work_dirs/gpu_check}
mkdir -p "$out"

"$python" - <<'PY'
import sys

import torch

sys.exit(None if torch.cuda.is_available() else "gpu-check needs a GPU, and PyTorch finds none.")
PY
# The CUDA cases of the ops and the models, then each family through train and test --tta.
"$python" -m pytest -k "cuda and not sanitizers" tests/ops tests/models
"$python" -m pytest tests/cli/test_families.py tests/cli/test_automatic.py
for name in soft_nms roi_align models; do
    "$python" -m "benchmarks.$name" --device cuda
done | tee "$out/results.md"
echo "The tables are in $out/results.md"
