"""Fit the matrix to the boxes of a data set."""

import os
import shlex
from pathlib import Path

import numpy as np
import torch
from mmdet.registry import MODELS
from mmengine.config import Config
from torch.utils.flop_counter import FlopCounterMode

from ..checkpoints.schemes import with_plain_loading
from ..compat.registries import mmdet_scope
from ..config import load_config
from ..datasets.box_shapes import count_by_layer, count_nearest, fit_layout, plot_shapes
from ..datasets.checks import check_objects
from ..datasets.folder import Folder
from ..datasets.split import Split
from ..datasets.thin_boxes import box_sizes
from ..errors import InputError, printable
from ..files import OutputFolder
from ..matrix import MatrixLayout
from ..recipes.automatic import fit_automatically
from ..recipes.data import check_scale, scaling_of
from ..recipes.model_choice import choose_model
from ..recipes.options import TrainingOptions
from ..recipes.scale import use_scale

_FITTED = "xgfl_r18_x19_small"
_PICTURE = "boxes.png"


def analyze(
    data: str | Path,
    *,
    config: str | Path | None = None,
    out: str | Path = "work_dirs/analyze",
    scale: float | None = None,
) -> Path:
    """Print how a folder's boxes fall on the matrix, draw that, and return a fitted config's path.

    Args:
        config: The one-stage config to fit and draw. By default, the automatic recipe is drawn and
            recommended, and ``xgfl_r18_x19_small`` is fitted as an alternative.
        out: The folder for the picture and the config.
        scale: Resize every image by this factor, as :func:`train` would.
    """
    cfg, results = load_config(config or _FITTED), OutputFolder(out)
    fitted_path = results.root / f"{Path(cfg.filename).stem}_fitted.py"
    results.require_free([fitted_path.name, _PICTURE])
    if cfg.get("automatic"):
        raise InputError("the automatic recipe fits itself; leave out --config to see its choices")
    if cfg.model.type != "MatrixDetector":
        raise InputError(
            "analyze fits the one-stage models of this package, whose layers take boxes by size"
        )
    if scale is not None:
        use_scale(cfg, scale, ("train", "val", "test"))
    folder = Folder(Path(data))
    split = folder.find("train") or folder.require("val")
    check_objects(split)
    sizes = _sizes(cfg, split)
    print(
        f"{len(sizes):,} boxes in {len(split.coco.images):,} images, from {printable(split.source)}"
    )
    _print_ratios(sizes)
    flags = ["--data", str(data), *(["--scale", f"{scale:g}"] if scale else [])]

    if config is None:
        options = TrainingOptions(data=data, scale=scale)
        splits = [split, *filter(None, [folder.find("val")])]
        automatic, model = choose_model(None, options, splits, None, data)
        reasons = [f"  Model: {model}.", *fit_automatically(automatic, split, split, options, None)]
        if not any(map(os.path.isfile, split.image_paths())):
            reasons.append("  The images are absent, so they were taken to be in colour.")
        _print_recipe("Recommended: the automatic recipe.", reasons, automatic, split, flags)
    layout, fitted, saving = _fit(cfg, sizes, len(split.coco.categories))
    results.write_text(fitted_path.name, cfg.pretty_text)
    heading = f"{'Fitted' if config else 'An alternative'}: {Path(cfg.filename).stem}."
    _print_recipe(heading, [saving], cfg, split, [str(fitted_path), *flags])

    if config is None:
        sizes, layout = _sizes(automatic, split), MatrixLayout.build(automatic.model.layout)
        counts, title = (
            count_nearest(layout, sizes),
            "The automatic recipe: boxes nearest each layer",
        )
    else:
        layout = MatrixLayout(layout.layers, fitted.base_range, fitted.base_stride)
        counts, title = count_by_layer(fitted, sizes), "Boxes that each layer takes"
    with results.writing(_PICTURE) as partial:
        plot_shapes(sizes, layout, counts, title, partial)
    print(f"\nThe picture is {printable(results.root / _PICTURE)}")
    return fitted_path


def _sizes(cfg: Config, split: Split) -> np.ndarray:
    scaling = scaling_of(cfg)
    if scaling is None:
        raise InputError("the config's test pipeline must resize with keep_ratio=True")
    return box_sizes(split.coco, scaling)


def _print_ratios(sizes: np.ndarray) -> None:
    # Scaling must not lift a ratio of exactly 3 above 3.
    ratios, wide = (sizes.max(1) / sizes.min(1)).round(9), sizes[:, 1] > sizes[:, 0]
    for limit in (1.5, 3, *(limit for limit in (30, 300) if np.mean(ratios > limit) >= 0.01)):
        shares = (np.mean((ratios > limit) & side) for side in (True, wide, ~wide))
        print(
            "{:.1%} are above {}:1 ({:.1%} wide, {:.1%} tall)".format(next(shares), limit, *shares)
        )


def _print_recipe(
    heading: str, lines: list[str], cfg: Config, split: Split, arguments: list[str]
) -> None:
    command = printable(shlex.join(["matrixnets", "train", *arguments]))
    indented = (f"  {line.strip()}" for line in (*lines, *check_scale(cfg, split)))
    print("", heading, *indented, "  Train it with:", f"    {command}", sep="\n")


def _fit(cfg: Config, sizes: np.ndarray, classes: int) -> tuple[MatrixLayout, MatrixLayout, str]:
    """Edit a config. Return its layout before and after, and a line on what that saves."""
    layout = MatrixLayout.build(cfg.model.layout)
    fitted = fit_layout(layout, sizes)
    cfg.model.bbox_head.num_classes = classes
    before = _operations(cfg)
    cfg.model.layout.update(layers=list(fitted.layers), base_range=fitted.base_range)
    if anchors := cfg.model.bbox_head.get("anchor_generator"):
        factor = fitted.base_range[0] / layout.base_range[0]
        if "scales" in anchors:
            anchors.scales = [round(scale * factor, 3) for scale in anchors.scales]
        else:
            anchors.octave_base_scale *= factor
    saved = 1 - _operations(cfg) / before
    return (
        layout,
        fitted,
        (
            f"Base range {fitted.base_range}, and {len(fitted)} of {len(layout)} layers get boxes. "
            f"That saves {saved[0]:.1%} of the head's arithmetic, and {saved[1]:.1%} of the dense "
            "model's."
        ),
    )


def _operations(cfg: Config) -> np.ndarray:
    """Count the arithmetic of the head, and of the whole model, on an input of 512 x 512."""
    with mmdet_scope(), torch.random.fork_rng([]):
        model = MODELS.build(with_plain_loading(cfg.model)).eval().to("meta")
    with FlopCounterMode(display=False) as counter:
        maps = model.extract_feat(torch.empty(1, 3, 512, 512, device="meta"))
        trunk = counter.get_total_flops()
        model.bbox_head(maps)
    return np.array([counter.get_total_flops() - trunk, counter.get_total_flops()])
