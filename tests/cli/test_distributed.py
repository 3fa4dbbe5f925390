import json
import os
import subprocess
from pathlib import Path

import pytest
import torch
from support import ROOT, SMALL, launch

CONFIG = str(ROOT / "configs/xcornernet/xcornernet_r50_x19.py")


def test_two_ranks_train_when_one_has_no_boxes(scenes, options, tmp_path):
    # Of two training images, one per rank, only one has boxes.
    (tmp_path / "images").symlink_to(scenes / "images")
    content = json.loads((scenes / "annotations/train.json").read_text())
    content["images"] = content["images"][:2]
    content["annotations"] = [entry for entry in content["annotations"] if entry["image_id"] == 1]
    (tmp_path / "train.json").write_text(json.dumps(content))
    (tmp_path / "val.json").write_text((scenes / "annotations/val.json").read_text())
    shared = [f"--data={tmp_path}", f"--work-dir={tmp_path / 'run'}", *options]
    steps = ["train_dataloader.batch_size=1", "train_cfg.max_iters=3", "sync_bn=torch"]

    launch("dist_train.sh", CONFIG, "2", "--auto-scale-lr", *shared, *steps)
    state = torch.load(tmp_path / "run/iter_3.pth", weights_only=True)
    assert all(value.isfinite().all() for value in state["state_dict"].values())
    assert state["optimizer"]["param_groups"][0]["initial_lr"] == pytest.approx(0.01 * 2 / 24)


def test_two_ranks_evaluate_to_the_figures_of_one(trained, scenes, options, tmp_path):
    # Three images do not divide between two ranks, so one is repeated and must count once.
    shared = [f"--data={scenes}", f"--work-dir={tmp_path}", *options]
    launch("dist_test.sh", SMALL, str(trained / "best.pth"), "2", *shared)
    (log,) = tmp_path.glob("*/*.json")
    two, one = json.loads(log.read_text()), json.loads((trained / "metrics.json").read_text())
    assert one["coco/bbox_mAP"] > 0
    assert {key: two[key] for key in one} == pytest.approx(one)


def test_when_one_rank_dies_all_end(scenes, options, tmp_path, monkeypatch):
    (tmp_path / "dying.py").write_text(
        """
import os
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@HOOKS.register_module()
class Die(Hook):
    def after_train_iter(self, runner, **kwargs):
        open(f"{runner.work_dir}/{os.getpid()}.pid", "w").close()
        if runner.rank == 1 and runner.iter == 1:
            os.kill(os.getpid(), 9)
"""
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    (tmp_path / "config.py").write_text(
        f"_base_ = {CONFIG!r}\n"
        "custom_imports = dict(imports=['dying', 'mmdet_matrixnets.register'])"
    )
    shared = [
        f"--data={scenes}",
        f"--work-dir={tmp_path}/run",
        *options,
        "default_hooks.die.type=Die",
    ]
    with pytest.raises(subprocess.CalledProcessError):
        launch(
            "dist_train.sh",
            str(tmp_path / "config.py"),
            "2",
            *shared,
            "train_dataloader.batch_size=1",
        )
    ranks = [path.stem for path in tmp_path.glob("run/*.pid")]
    assert [Path("/proc", pid).exists() for pid in ranks] == [False, False]
