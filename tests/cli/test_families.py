"""Each family through `train` and `test --tta`. As a script, this is one rank of such a run."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch
from mmengine.dist import barrier, init_dist, is_main_process
from support import FAMILIES, ROOT, launch, quick_settings
from torch.distributed import destroy_process_group, init_process_group

from mmdet_matrixnets import evaluate, train
from mmdet_matrixnets.engine import amp

# On a GPU, "amp" is bfloat16 if it has that. A scale of 1 keeps the scaler from skipping a step.
PRECISIONS = {"fp32": {}, "amp": {"optim_wrapper.loss_scale": 1.0}}
if torch.cuda.is_available():
    PRECISIONS["fp16"] = PRECISIONS["amp"] | {"optim_wrapper.dtype": "float16"}


def run(data, root):
    for name in FAMILIES:
        for precision, changes in PRECISIONS.items():
            work_dir = root / f"{name}-{precision}"
            shared = {"config": name, "data": data, "work_dir": work_dir, "amp": bool(changes)}
            best = train(epochs=1, cfg_options=quick_settings(name) | changes, **shared).best
            figures = evaluate(best, tta=True, cfg_options=quick_settings(name), **shared)
            if is_main_process():
                (work_dir / "tta.json").write_text(json.dumps(figures))


def check(root, precisions):
    for name in FAMILIES:
        for precision in precisions:
            work_dir = root / f"{name}-{precision}"
            state = torch.load((work_dir / "last_checkpoint").read_text())
            assert all(value.isfinite().all() for value in state["state_dict"].values())
            assert any(each["exp_avg"].any() for each in state["optimizer"]["state"].values())
            figures = json.loads((work_dir / "tta.json").read_text())
            assert figures["coco/bbox_mAP_3.5+"] >= 0
            assert ("coco/segm_mAP_3.5+" in figures) == ("mask" in name)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_on_one_gpu(scenes, tmp_path):
    run(scenes, tmp_path)
    check(tmp_path, PRECISIONS)


def test_in_two_ranks(scenes, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    launch("launch.sh", "2", "../tests/cli/test_families.py", str(scenes), str(tmp_path))
    check(tmp_path, PRECISIONS if torch.cuda.device_count() > 1 else ["fp32", "amp"])


if __name__ == "__main__":
    # The models are small enough for a CPU that has to emulate bfloat16.
    amp.has_fast_amp = lambda device: True
    # One group serves all runs.
    init_dist("pytorch", "nccl") if torch.cuda.is_available() else init_process_group("gloo")
    run(*map(Path, sys.argv[1:]))
    barrier()
    destroy_process_group()
