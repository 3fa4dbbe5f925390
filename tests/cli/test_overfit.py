import json

import pytest
from support import FAMILIES, write_scenes

from mmdet_matrixnets.cli import main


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
