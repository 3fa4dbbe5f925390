"""A model that was trained on crops finds long objects whole, by every route."""

import cv2
import numpy as np
import pytest
import torch
from support import ALIGNED, quick_settings
from torchvision.ops import box_iou

from mmdet_matrixnets import Detector, evaluate, train
from mmdet_matrixnets.datasets.generated import write_generated

BAR = (300, 1000)  # The least and the greatest length.


def draw_bars(rng, height=64, width=1280):
    image, objects = rng.integers(0, 60, (height, width), np.uint8), []
    for top in range(0, height, 32):
        length = int(rng.integers(*BAR))
        x, y = int(rng.integers(width - length)), top + int(rng.integers(4, 16))
        image[y : y + 10, x : x + length] = 220
        objects.append((0, [x, y, length, 10]))
    return image, objects


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("bars")
    write_generated(root / "data", {"train": 40, "val": 4}, ["bar"], draw_bars)
    changes = quick_settings(ALIGNED) | {
        "model.neck.pyramid.out_channels": 16,
        "model.neck.channels": 16,
        "model.bbox_head.in_channels": 16,
        "optim_wrapper.optimizer.lr": 0.01,
        "train_dataloader.batch_size": 3,
        "train_cfg.max_iters": 200,
        "train_cfg.val_at": [],
    }
    return train(ALIGNED, data=root / "data", work_dir=root / "run", seed=0, cfg_options=changes)


def test_bars_come_out_whole_in_an_image_sixty_times_as_large(run, tmp_path):
    assert run.metrics["coco/bbox_mAP_50"] > 0.7
    rng = np.random.default_rng(1)
    write_generated(tmp_path, {"val": 1}, ["bar"], lambda _: draw_bars(rng, 1920, 2560))
    assert evaluate(run.best, data=tmp_path, work_dir=tmp_path / "test")["coco/bbox_mAP_50"] > 0.7

    image, objects = draw_bars(rng, 1920, 2560)
    cv2.imwrite(str(tmp_path / "large.png"), image)
    found = Detector(run.best)(tmp_path / "large.png")
    truth = torch.tensor([box for _, box in objects]).view(-1, 2, 2).cumsum(1).view(-1, 4)
    assert (box_iou(truth, torch.from_numpy(found.boxes)).amax(1) > 0.5).float().mean() > 0.5
    assert len(found) < 1.5 * len(truth)
