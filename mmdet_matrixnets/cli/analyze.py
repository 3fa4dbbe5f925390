"""``matrixnets analyze``."""

import argparse
import shlex
from pathlib import Path

import numpy as np
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.registry import init_default_scope
from torch.utils.flop_counter import FlopCounterMode

from ..config import innermost, load_config
from ..datasets.box_shapes import box_sizes, fit_layout, plot_shapes
from ..datasets.checks import check_objects
from ..datasets.folder import Folder
from ..errors import InputError, printable
from ..files import write_text
from ..matrix import MatrixLayout


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DIR", help="a folder, as for train --data")
    parser.add_argument(
        "--config", default="xgfl_r18_x19_small", help="the one to fit; default: %(default)s"
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("work_dirs/analyze"),
        metavar="DIR",
        help="default: %(default)s",
    )


def run(args: argparse.Namespace) -> None:
    cfg = load_config(args.config)
    if cfg.model.type != "MatrixDetector":
        raise InputError(
            "analyze fits the one-stage models of this package, whose layers take boxes by size"
        )
    init_default_scope("mmdet")
    folder = Folder(args.data)
    split = folder.find("train") or folder.require("val")
    check_objects(split)
    sizes = box_sizes(split.coco, innermost(cfg.test_dataloader.dataset).pipeline)
    print(
        f"{len(sizes):,} boxes in {len(split.coco.images):,} images, from {printable(split.source)}"
    )
    # Scaling must not lift a ratio of exactly 3 above 3.
    ratios, wide = (sizes.max(1) / sizes.min(1)).round(9), sizes[:, 1] > sizes[:, 0]
    for limit in (1.5, 3):
        shares = (np.mean((ratios > limit) & side) for side in (True, wide, ~wide))
        print(
            "{:.1%} are above {}:1 ({:.1%} wide, {:.1%} tall)".format(next(shares), limit, *shares)
        )

    layout = MatrixLayout.build(cfg.model.layout)
    fitted = fit_layout(layout, sizes)
    cfg.model.bbox_head.num_classes = len(split.coco.categories)
    before = _operations(cfg)
    cfg.model.layout.update(layers=list(fitted.layers), base_range=fitted.base_range)
    if anchors := cfg.model.bbox_head.get("anchor_generator"):
        factor = fitted.base_range[0] / layout.base_range[0]
        if "scales" in anchors:
            anchors.scales = [round(scale * factor, 3) for scale in anchors.scales]
        else:
            anchors.octave_base_scale *= factor
    saved = 1 - _operations(cfg) / before
    print(
        f"Base range {fitted.base_range}, and {len(fitted)} of {len(layout)} layers get boxes. "
        f"That saves {saved[0]:.1%} of the head's arithmetic, and {saved[1]:.1%} of the dense "
        "model's."
    )
    config = args.out / f"{Path(cfg.filename).stem}_fitted.py"
    write_text(config, cfg.pretty_text)
    plot_shapes(sizes, layout, fitted, args.out / "boxes.png")
    command = shlex.join(["matrixnets", "train", str(config), "--data", str(args.data)])
    print(f"The picture is {args.out / 'boxes.png'}. Train the fitted config with:")
    print(f"  {printable(command)}")


def _operations(cfg: Config) -> np.ndarray:
    """Count the arithmetic of the head, and of the whole model, on an input of 512 x 512."""
    model = MODELS.build(cfg.model).eval().to("meta")
    with FlopCounterMode(display=False) as counter:
        maps = model.extract_feat(torch.empty(1, 3, 512, 512, device="meta"))
        trunk = counter.get_total_flops()
        model.bbox_head(maps)
    return np.array([counter.get_total_flops() - trunk, counter.get_total_flops()])
