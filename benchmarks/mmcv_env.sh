#!/usr/bin/env bash
# Builds an environment in which mmcv has its own compiled CPU ops, to compare against.
# It takes about 15 minutes on two cores. Nothing else in the project needs it.
#
#   benchmarks/mmcv_env.sh [DIR]
#   DIR/bin/python -m benchmarks.soft_nms
#   DIR/bin/python -m pytest tests/ops/test_peers.py
#
# Run those from the repository's root after `make setup`. They load the libraries that it built,
# so they also show that one binary serves two releases of PyTorch.
set -euo pipefail

folder=${1:-.venv-mmcv}
python3 -m venv "$folder"
source "$folder/bin/activate"
# mmcv's ops do not compile against the newest PyTorch.
pip install torch==2.11.0 torchvision==0.26.0 onedl-mmengine==0.10.12 "numpy<2.3" \
    "setuptools>=77,<81" wheel ninja pytest hypothesis
CUDA_VISIBLE_DEVICES="" FORCE_CUDA=0 MMCV_WITH_OPS=1 \
    pip install --no-cache-dir --no-build-isolation --no-binary onedl-mmcv onedl-mmcv==2.3.6
