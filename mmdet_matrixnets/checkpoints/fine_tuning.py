"""Start a model from the weights of one with other classes or layers."""

import re
from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn

from ..config import set_num_classes
from ..datasets.classes import describe_classes
from ..datasets.coco_file import class_name
from ..matrix import MatrixLayout
from .fit_check import WEIGHTS_REMEDY, check_weights, describe_layout, unwrap
from .growing import grow_weights
from .reading import trained_classes
from .schemes import with_plain_loading
from .stock import stock_head

# A matrix has these once for each layer, or only if it has layers on that side of the diagonal.
_PER_LAYER = re.compile(r"\.(scales|norms)\.\d+\.|\.(wide|tall)_conv\.")
_YOLO_EXTRAS = 5
_GROWING_REMEDY = "Name a config of the checkpoint's size, or none to take its own model."


def fine_tuning_weights(
    checkpoint: dict, model: nn.Module, model_cfg: dict, classes: Sequence[str]
) -> dict[str, Tensor]:
    """Return the weights to start from. Only the outputs of new classes and layers start anew."""
    given, needed = dict(checkpoint["state_dict"]), unwrap(model).state_dict()
    layout = getattr(unwrap(model), "layout", None)
    remedy = WEIGHTS_REMEDY
    if layout and stock_head(checkpoint):
        given, remedy = grow_weights(given, needed, layout), _GROWING_REMEDY
    trained = trained_classes(checkpoint)
    if trained != tuple(classes):
        other = _with_classes(model_cfg, len(classes) + 2).state_dict()
        for key, fresh in needed.items():
            if other[key].shape == fresh.shape:
                continue
            if trained and key in given:
                per_class = (len(other[key]) - len(fresh)) // 2
                given[key] = _by_name(key, given[key], trained, fresh, classes, per_class)
            elif key not in given or given[key].shape != fresh.shape:
                given[key] = fresh
    if (old := checkpoint["meta"].get("layout")) != (new := describe_layout(model)):
        if old and new:
            given = _by_layer(given, MatrixLayout(old["layers"]), MatrixLayout(new["layers"]))
        given = {key: needed[key] for key in needed if _PER_LAYER.search(key)} | given
    check_weights(given, needed, remedy)
    return needed | {key: given[key] for key in needed.keys() & given.keys()}


def describe_change(checkpoint: dict, classes: Sequence[str]) -> str | None:
    """Say which classes are new to a checkpoint, unless they are all the same."""
    trained, classes = ([*map(class_name, each)] for each in (trained_classes(checkpoint), classes))
    if not trained or set(trained) == set(classes):
        return None
    known, new = ([name for name in classes if (name in trained) == side] for side in (True, False))
    parts = [f"keeps the outputs of {describe_classes(known)}"] if known else []
    if new:
        parts.append(f"adds {describe_classes(new)}")
    if dropped := [name for name in trained if name not in classes]:
        parts.append(f"drops {describe_classes(dropped)}")
    return f"Fine-tuning {', and '.join(parts)}."


def _by_name(
    key: str,
    old: Tensor,
    old_names: Sequence[str],
    fresh: Tensor,
    names: Sequence[str],
    per_class: int,
) -> Tensor:
    """Return a fresh output layer with the rows of the known classes taken from the old one.

    Args:
        per_class: How many rows each class adds: one per anchor, or four for its own box.
    """
    if per_class < 1 or len(fresh) % per_class:
        return fresh
    extras = len(fresh) // per_class - len(names)
    if old.shape != (per_class * (len(old_names) + extras), *fresh.shape[1:]):
        return old  # It is refused later, with every other tensor that does not fit.
    # Beside the classes stands the background, after them, or YOLO's box and objectness, before.
    first = extras if extras == _YOLO_EXTRAS else 0
    old_rows, rows = (
        [*range(first), *map(class_name, each), *range(first, extras)]
        for each in (old_names, names)
    )
    result = fresh.clone()
    is_box = "reg" in key.rpartition(".")[0].rpartition(".")[2]
    source, target = (
        each.unflatten(0, (-1, per_class))
        if is_box
        else each.unflatten(0, (per_class, -1)).transpose(0, 1)
        for each in (old, result)
    )
    for row, name in enumerate(rows):
        if name in old_rows:
            target[row] = source[old_rows.index(name)]
    return result


def _by_layer(given: dict[str, Tensor], old: MatrixLayout, new: MatrixLayout) -> dict[str, Tensor]:
    """Renumber the norms and scales that each layer has of its own, for another list of layers."""
    renamed = {}
    for key, value in given.items():
        match = re.fullmatch(r"(.*\.(norms|scales)\.)(\d+)(\..*)", key)
        # Only a norm with running statistics has a copy for each layer.
        if match and (match[2] == "scales" or f"{match[1]}0.running_mean" in given):
            side = re.search(r"(wide|tall)_conv", key)
            before, after = (
                getattr(x, f"{side[1]}_chain" if side else "layers") for x in (old, new)
            )
            if (layer := before[int(match[3])]) in after:
                renamed[f"{match[1]}{after.index(layer)}{match[4]}"] = value
        else:
            renamed[key] = value
    return renamed


def _with_classes(model_cfg: dict, count: int) -> nn.Module:
    model_cfg = with_plain_loading(model_cfg)
    set_num_classes(model_cfg, count)
    with torch.random.fork_rng([]):
        return MODELS.build(model_cfg)
