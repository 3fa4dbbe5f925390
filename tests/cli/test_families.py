"""Each family through `train` and `test --tta`. As a script, this is one rank of such a run."""

import json
import os
import sys
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from mmengine.dist import barrier, init_dist, is_main_process
from support import FAMILIES, ROOT, cut_corners, launch, needs_gpu, quick_settings
from torch.distributed import destroy_process_group, init_process_group

from mmdet_matrixnets import Detector, evaluate, train
from mmdet_matrixnets.engine import amp

# On a GPU, "amp" is bfloat16 if it has that. A scale of 1 keeps the scaler from skipping a step.
PRECISIONS = {"fp32": {}, "amp": {"optim_wrapper.loss_scale": 1.0}}
if torch.cuda.is_available():
    PRECISIONS["fp16"] = PRECISIONS["amp"] | {"optim_wrapper.dtype": "float16"}
# On a CPU, test_distributed.py covers ranks in fp32.
IN_RANKS = list(PRECISIONS) if torch.cuda.device_count() > 1 else ["amp"]


def run(data, root, name, precision):
    work_dir, changes = root / f"{name}-{precision}", PRECISIONS[precision]
    shared = {"config": name, "data": data, "work_dir": work_dir, "amp": bool(changes)}
    best = train(epochs=1, cfg_options=quick_settings(name) | changes, **shared).best
    figures = evaluate(best, tta=True, cfg_options=quick_settings(name), **shared)
    if is_main_process():
        (work_dir / "tta.json").write_text(json.dumps(figures))


def check(root, name, precision):
    work_dir = root / f"{name}-{precision}"
    state = torch.load((work_dir / "last_checkpoint").read_text())
    assert all(value.isfinite().all() for value in state["state_dict"].values())
    assert any(each["exp_avg"].any() for each in state["optimizer"]["state"].values())
    figures = json.loads((work_dir / "tta.json").read_text())
    assert figures["coco/bbox_mAP_3.5+"] >= 0
    assert ("coco/segm_mAP_3.5+" in figures) == ("mask" in name)


@needs_gpu
@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", FAMILIES)
def test_on_cuda(scenes, tmp_path, name, precision):
    run(scenes, tmp_path, name, precision)
    check(tmp_path, name, precision)


@pytest.mark.parametrize(
    "device",
    [
        pytest.param("cpu", marks=pytest.mark.slow),
        pytest.param("cuda", marks=needs_gpu),
    ],
)
@pytest.mark.parametrize(
    ("trunk", "masks"), [("r18", False), ("r18", True), ("mnv4", False), ("dinov2s", True)]
)
def test_the_automatic_recipe_at_full_width(data, tmp_path, trunk, masks, device):
    """It has random weights, and the workers and precision that the recipe chooses."""
    if masks:
        cut_corners(data)
    name, work_dir = f"xaligned_{trunk}_x19", tmp_path / "run"
    changes = {"model.backbone.init_cfg": None, "model.test_cfg.score_thr": 1e-5}
    changes |= {"model.backbone.detail.init_cfg": None} if trunk == "dinov2s" else {}
    changes |= {"train_cfg.max_iters": 4, "default_hooks.checkpoint.interval": 2}
    shared = {"data": data, "work_dir": work_dir, "cfg_options": changes}
    train(name, seed=0, **shared)
    best = train(name, resume=work_dir / "iter_2.pth", **shared).best
    state = torch.load(work_dir / "iter_4.pth")
    assert all(value.isfinite().all() for value in state["state_dict"].values())
    assert ("coco/segm_mAP" in evaluate(best, amp=True)) == masks

    image = cv2.imread(str(data / "images/val_0001.png"))
    expected = Detector(best, device="cpu")(image, 0)
    for is_mixed in (False, True):
        found = Detector(best, device=device, amp=is_mixed)(image, 0)
        assert found.scores[0] == pytest.approx(expected.scores[0], rel=0.3 if is_mixed else 0.05)
        assert (found.masks is not None) == masks

    # This is large enough to go through the network in several bands.
    large = np.tile(image, (64 if device == "cuda" else 24, 24, 1))
    found = Detector(best, device=device, amp=True, scale=1)(large, 0)
    assert len(found) > len(expected)
    assert np.isfinite(found.boxes).all()


@pytest.mark.parametrize("device", ["cuda" if torch.cuda.device_count() > 1 else "cpu"])
def test_in_two_ranks(scenes, tmp_path, monkeypatch, device):
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    launch("launch.sh", "2", "../tests/cli/test_families.py", str(scenes), str(tmp_path))
    for case in product(FAMILIES, IN_RANKS):
        check(tmp_path, *case)


if __name__ == "__main__":
    # The models are small enough for a CPU that has to emulate bfloat16.
    amp.has_fast_amp = lambda device: True
    # One group serves all runs.
    init_dist("pytorch", "nccl") if torch.cuda.is_available() else init_process_group("gloo")
    for case in product(FAMILIES, IN_RANKS):
        run(*map(Path, sys.argv[1:]), *case)
    barrier()
    destroy_process_group()
