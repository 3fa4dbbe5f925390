"""Grow a matrix on one of MMDetection's own detectors, and measure what its weights are worth.

A stock model is trained on SOURCE and saved as the zoo's files are. The matrix that is grown on it
must detect what it does. That matrix is then trained on TARGET, and so, for the same time, is one
that is grown on the untrained model. A GPU is used if there is one.
"""

import argparse
import contextlib
import copy
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from mmdet.registry import DATASETS, MODELS
from mmengine.config import Config, ConfigDict
from mmengine.dataset import pseudo_collate
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from torch import nn

from benchmarks.comparison import workloads
from benchmarks.timing import hardware, print_table
from mmdet_matrixnets import train
from mmdet_matrixnets.checkpoints.embedded_config import parse_printed_config
from mmdet_matrixnets.checkpoints.fine_tuning import fine_tuning_weights
from mmdet_matrixnets.checkpoints.reading import read_checkpoint, trained_classes
from mmdet_matrixnets.compat.precision import has_fast_amp
from mmdet_matrixnets.config import load_config
from mmdet_matrixnets.matrix import MatrixLayout
from mmdet_matrixnets.recipes.automatic import find_step, use_resize
from mmdet_matrixnets.recipes.growth import fit_layers, grown_model

_FAMILIES = {
    "gfl": "gfl/gfl_r50_fpn_1x_coco.py",
    "retinanet": "_base_/models/retinanet_r50_fpn.py",
    "faster_rcnn": "_base_/models/faster-rcnn_r50_fpn.py",
    "rtmdet": "rtmdet/rtmdet_tiny_8xb32-300e_coco.py",
}
# The recipe of a grown model is gentle. A model with nothing to keep needs larger steps.
_FROM_SCRATCH = {
    "optim_wrapper.optimizer.lr": 1e-3,
    "optim_wrapper.paramwise_cfg.custom_keys.backbone.lr_mult": 1.0,
}
_COMPARED_IMAGES = 8
_PIXELS, _SCORE = 0.05, 1e-3


def stock_config(family: str, backbone: str | None, batch: int, side: int) -> Config:
    """Put a small stock model into the recipe of a grown one."""
    cfg = load_config("mmdet_matrixnets::_base_/grown.py")
    model = load_config(f"mmdet::{_FAMILIES[family]}").model
    model.data_preprocessor.pad_size_divisor = 32
    model.backbone.init_cfg = None
    if family != "rtmdet":
        model.backbone.update(depth=18, norm_eval=False, frozen_stages=1 if backbone else -1)
        model.neck.in_channels = [64, 128, 256, 512]
    cfg.model, cfg.automatic, cfg.fitted = model, False, True
    cfg.optim_wrapper.paramwise_cfg.bypass_duplicate = True  # RTMDet's levels share weights.
    cfg.train_dataloader.dataset.pipeline.insert(-1, ConfigDict(type="ClipToView"))
    use_resize(cfg, {"type": "ScaleImage", "long_side": side})
    find_step(cfg.train_dataloader, "RandomView").size = (side, side)
    workers = min(len(os.sched_getaffinity(0)), 12) if get_device() != "cpu" else 0
    cfg.train_dataloader.batch_size = batch
    for loader in (cfg.train_dataloader, cfg.val_dataloader):
        loader.update(num_workers=workers, persistent_workers=workers > 0)
    cfg.train_dataloader.dataset.cache_mb = 1024
    return cfg


def save_as_the_zoo_does(path: Path, cfg: Config, weights: dict, classes: tuple[str, ...]) -> Path:
    meta = {"cfg": cfg.pretty_text, "dataset_meta": {"classes": classes}}
    torch.save({"meta": meta, "state_dict": weights}, path)
    return path


def build(model_cfg: ConfigDict) -> nn.Module:
    return revert_sync_batchnorm(MODELS.build(copy.deepcopy(model_cfg))).to(get_device()).eval()


@torch.no_grad()
def compare_detections(path: Path, cfg: Config) -> list[object]:
    """Return the grown model's layers, both models' detections, and how many are the same."""
    checkpoint = read_checkpoint(path)
    grown_cfg = grown_model(checkpoint, path)
    assert grown_cfg is not None
    grown_cfg.layout.layers = MatrixLayout(19).layers
    fit_layers(grown_cfg)
    stock, grown, classes = build(cfg.model), build(grown_cfg), trained_classes(checkpoint)
    stock.load_state_dict(checkpoint["state_dict"])
    grown.load_state_dict(fine_tuning_weights(checkpoint, grown, grown_cfg, classes))
    images, counts = DATASETS.build(cfg.val_dataloader.dataset), torch.zeros(3, dtype=torch.long)
    for index in range(min(len(images), _COMPARED_IMAGES)):
        # TensorFloat-32 would round the two memory formats differently.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            a, b = (
                model.test_step(pseudo_collate([images[index]]))[0].pred_instances
                for model in (stock, grown)
            )
        same = (
            ((a.bboxes[:, None] - b.bboxes).abs() < _PIXELS).all(-1)
            & ((a.scores[:, None] - b.scores).abs() < _SCORE)
            & (a.labels[:, None] == b.labels)
        )
        counts += torch.tensor([len(a), len(b), int(same.any(1).sum())])
    return [len(grown_cfg.layout.layers), *counts.tolist()]


def fit(name: str, data: Path, changes: dict, **options: Any) -> tuple[dict, list[object]]:
    """Train, and return the checkpoint and a row of the table."""
    with contextlib.redirect_stdout(sys.stderr):
        run = train(data=data, seed=0, cfg_options=changes | {"train_cfg.val_at": []}, **options)
    assert run.best is not None
    checkpoint = read_checkpoint(run.best)
    figures = (f"{100 * run.metrics.get(f'coco/bbox_mAP{end}', 0):.1f}" for end in ("", "_50"))
    return checkpoint, [name, data.name, checkpoint["meta"]["iter"], *figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a folder for the stock model")
    parser.add_argument("target", type=Path, help="a folder for the grown ones")
    parser.add_argument("--family", choices=_FAMILIES, default="gfl")
    parser.add_argument("--backbone", help="a file or hf:// name of the stock backbone's weights")
    parser.add_argument("--minutes", type=float, nargs=2, default=(0.9, 0.5), help="for each set")
    parser.add_argument("--batch", type=int, default=16)
    parser.add_argument("--side", type=int, default=512, help="of the stock model's images")
    args = parser.parse_args()
    print(f"\nMeasured on {hardware(get_device())}.")

    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        cfg = stock_config(args.family, args.backbone, args.batch, args.side)
        if args.backbone:
            cfg.model.backbone.init_cfg = {"type": "Pretrained", "checkpoint": args.backbone}
        cfg.dump(work / "stock.py")
        scratch = {} if args.backbone else _FROM_SCRATCH
        trained, row = fit(
            "Stock",
            args.source,
            scratch,
            config=work / "stock.py",
            work_dir=work / "stock",
            minutes=args.minutes[0],
            amp=has_fast_amp(get_device()),
        )
        (saved,) = (work / "stock").glob("*.py")
        cfg, classes = Config(parse_printed_config(saved.read_text())), trained_classes(trained)
        fresh = workloads.build(cfg, torch.device("cpu"))
        if args.backbone:
            fresh.backbone = MODELS.build(cfg.model.backbone)
            fresh.backbone.init_weights()
        starts = {
            "Grown on the trained model": (trained["state_dict"], {}),
            "Grown on the untrained model": (fresh.state_dict(), scratch),
        }
        rows = [row]
        for index, (name, (weights, changes)) in enumerate(starts.items()):
            path = save_as_the_zoo_does(work / f"{index}.pth", cfg, weights, classes)
            if not index:
                header = ["Layers", "Stock detections", "Grown detections", "The same"]
                print_table("Before the first step", header, [compare_detections(path, cfg)])
            changes = changes | {"train_dataloader.batch_size": args.batch}
            options = {"load_from": path, "work_dir": work / str(index), "minutes": args.minutes[1]}
            rows.append(fit(name, args.target, changes, **options)[1])
    print_table(f"Transfer, {args.family}", ["Model", "Data", "Steps", "AP", "AP50"], rows)


if __name__ == "__main__":
    main()
