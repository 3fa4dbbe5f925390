"""Fit the matrix to the boxes of a data set."""

import shlex
from pathlib import Path

import numpy as np
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from torch.utils.flop_counter import FlopCounterMode

from ..checkpoints.schemes import with_plain_loading
from ..compat.registries import mmdet_scope
from ..config import innermost, load_config
from ..datasets.box_shapes import box_sizes, fit_layout, plot_shapes
from ..datasets.checks import check_objects
from ..datasets.folder import Folder
from ..errors import InputError, printable
from ..files import OutputFolder
from ..matrix import MatrixLayout


def analyze(
    data: str | Path, *, config: str | Path | None = None, out: str | Path = "work_dirs/analyze"
) -> Path:
    """Print how a folder's boxes fall on the matrix, draw that, and return a fitted config's path.

    Args:
        config: The one-stage config to fit; ``xgfl_r18_x19_small`` by default.
        out: The folder for the picture and the config.
    """
    cfg, results = load_config(config or "xgfl_r18_x19_small"), OutputFolder(out)
    name = f"{Path(cfg.filename).stem}_fitted.py"
    results.require_free([name, "boxes.png"])
    if cfg.model.type != "MatrixDetector":
        raise InputError(
            "analyze fits the one-stage models of this package, whose layers take boxes by size"
        )
    folder = Folder(Path(data))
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
    results.write_text(name, cfg.pretty_text)
    with results.writing("boxes.png") as partial:
        plot_shapes(sizes, layout, fitted, partial)
    command = shlex.join(["matrixnets", "train", str(results.root / name), "--data", str(data)])
    print(f"The picture is {results.root / 'boxes.png'}. Train the fitted config with:")
    print(f"  {printable(command)}")
    return results.root / name


def _operations(cfg: Config) -> np.ndarray:
    """Count the arithmetic of the head, and of the whole model, on an input of 512 x 512."""
    with mmdet_scope(), torch.random.fork_rng([]):
        model = MODELS.build(with_plain_loading(cfg.model)).eval().to("meta")
    with FlopCounterMode(display=False) as counter:
        maps = model.extract_feat(torch.empty(1, 3, 512, 512, device="meta"))
        trunk = counter.get_total_flops()
        model.bbox_head(maps)
    return np.array([counter.get_total_flops() - trunk, counter.get_total_flops()])
