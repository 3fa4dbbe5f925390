import json

import pytest
import torch
from support import FAMILIES, quick_settings, write_scenes

from mmdet_matrixnets import train
from mmdet_matrixnets.cli import main


@pytest.mark.parametrize("name", FAMILIES)
def test_a_narrow_model_of_each_family_learns_two_images(name, tmp_path):
    for split in ("train", "val"):
        write_scenes(tmp_path, {split: 2}, side=128)
    changes = {key: 32 if value == 8 else value for key, value in quick_settings(name).items()}
    changes |= {
        "model.backbone.base_channels": 8,
        "model.layout.layers": [(1, 1), (1, 2), (2, 1)],
        "train_dataloader.dataset.pipeline.3.prob": 0.0,
        "optim_wrapper.optimizer.lr": 0.005,
        "train_cfg.val_interval": 1000,
        "default_hooks.checkpoint.interval": 1000,
    }
    if "mask" in name:
        changes["model.train_cfg.rcnn.sampler.num"] = 32
    else:
        changes["model.bbox_head.stacked_convs"] = 1
    options = {"epochs": 120 if "mask" in name else 80, "amp": torch.cuda.is_available()}
    run = train(name, data=tmp_path, work_dir=tmp_path / "run", cfg_options=changes, **options)
    assert run.metrics["coco/bbox_mAP_50"] >= 0.7
    assert "mask" not in name or run.metrics["coco/segm_mAP_50"] >= 0.7


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_a_family_learns_four_images(name, tmp_path):
    for split in ("train", "val"):
        write_scenes(tmp_path, {split: 4}, side=128)
    options = [
        "randomness.seed=0",
        "train_cfg.val_interval=1000",
        "default_hooks.checkpoint.interval=1000",
    ]
    options += [f"{loader}_dataloader.persistent_workers=False" for loader in ("train", "val")]
    options += [f"{loader}_dataloader.num_workers=0" for loader in ("train", "val")]
    run = [f"--data={tmp_path}", f"--work-dir={tmp_path}", "--epochs=200"]
    main(["train", name, *run, "--cfg-options", *options])
    figures = json.loads((tmp_path / "metrics.json").read_text())
    assert figures["coco/bbox_mAP_50"] >= 0.9
    assert "mask" not in name or figures["coco/segm_mAP_50"] >= 0.9
