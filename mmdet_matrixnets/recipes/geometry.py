"""Choose the automatic recipe's scale, crop and layers from the shapes of the boxes."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..datasets.colour import is_in_colour
from ..datasets.scaling import MAX_INPUT_PIXELS, Scaling
from ..datasets.split import Split
from ..datasets.thin_boxes import box_sizes, thicknesses

# In pixels of the network's input: nine boxes in ten are to be at least this thick.
_THICKNESS, _AMPLE_THICKNESS = 10, 16
_MOST_ENLARGED, _SMALL_IMAGE = 2.0, 512
_LEAST_CROP = 256
_PHOTO_RATIO = 3
STEP_PIXELS = (400_000, 6_000_000)  # On a CPU, and on a GPU.
# A layer must be the nearest to this share of the boxes, once they have been jittered.
_LEAST_SHARE = 0.002
_LEVELS = 5
_THIN_SHARE, _EXTREME_RATIO = 0.75, 64
# Data has long objects if this share of its boxes is above this ratio.
_LONG_SHARE, _LONG_RATIO = 0.01, 5


@dataclass
class Boxes:
    """The (N, 2) heights and widths of the training boxes, and those of the image of each."""

    sizes: np.ndarray
    frames: np.ndarray

    @classmethod
    def of(cls, split: Split, scaling: Scaling) -> Self:
        shapes = {image["id"]: (image["height"], image["width"]) for image in split.coco.images}
        frames = {id_: np.multiply(shape, scaling.factor(*shape)) for id_, shape in shapes.items()}
        ids = (entry["image_id"] for entry in split.coco.annotations if not entry["iscrowd"])
        return cls(box_sizes(split.coco, scaling), np.array([frames[id_] for id_ in ids]))


def count_pixels(split: Split, scaling: Scaling) -> int:
    """Return how many pixels a split's images have once they are resized."""
    return sum(math.prod(scaling.size(each["height"], each["width"])) for each in split.coco.images)


def choose_scale(
    train: Split, given: float | None, on_gpu: bool, has_tokens: bool
) -> tuple[dict, str]:
    """Return the config of the resize that makes the thinnest boxes visible, and the reason.

    Args:
        has_tokens: Whether the backbone is a transformer, whose cells are twice as coarse. It gets
            as much as a GPU's model does of the detail that the images have.
    """
    if given is not None:
        return {"type": "ScaleImage", "factor": float(given)}, f"{given:g}, as --scale says"
    boxes = Boxes.of(train, Scaling())
    thin, longest = thicknesses(train.coco, Scaling()), boxes.frames.max(1)
    typical = float(np.median(longest))
    is_fixed = _has_fixed_scale(train, thin, longest)
    thinnest = np.quantile(thin if is_fixed else thin * typical / longest, 0.1)
    wanted = _AMPLE_THICKNESS if on_gpu else _THICKNESS
    if has_tokens:
        wanted = max(wanted, min(_AMPLE_THICKNESS, thinnest))
    least = min(_SMALL_IMAGE * (1.5 if on_gpu else 1) / typical, max(_LEAST_CROP / typical, 1))
    most = max(1, min(_MOST_ENLARGED, 2 * _SMALL_IMAGE / typical))
    largest = (boxes.frames.prod(1) * (1 if is_fixed else (typical / longest) ** 2)).max()
    most = min(most, math.sqrt(MAX_INPUT_PIXELS / 2 / largest))
    factor = round(float(np.clip(wanted / thinnest, min(least, most), most)), 2)
    outcome = f"nine boxes in ten are then at least {thinnest * factor:.0f} pixels thick"
    if is_fixed:
        return {"type": "ScaleImage", "factor": factor}, f"{factor:g} at any size; {outcome}"
    side = 32 * max(round(factor * typical / 32), 1)
    return {"type": "ScaleImage", "long_side": side}, f"a longer side of {side}; {outcome}"


def _has_fixed_scale(train: Split, thin: np.ndarray, longest: np.ndarray) -> bool:
    """Whether a pixel has one size, as in scans, or a larger image shows a like scene."""
    if np.log(longest).std() > 0.05:
        return np.log(thin).std() < np.log(thin / longest).std() - 0.05
    # Images of one size train alike under either rule, so it matters only for later ones.
    height, width = (train.coco.images[0][side] for side in ("height", "width"))
    return max(height / width, width / height) > _PHOTO_RATIO or not is_in_colour(train)


def choose_crop(boxes: Boxes, on_gpu: bool) -> tuple[int, int]:
    """Return a (height, width) that holds nearly every box, and is no larger than most images."""
    needed, frames = 1.1 * np.quantile(boxes.sizes, 0.95, 0), np.quantile(boxes.frames, 0.75, 0)
    most = 1.6 * STEP_PIXELS[on_gpu] / (1 + 3 * on_gpu)
    # A crop that would be too large gives up its context first, and then the largest boxes' ends.
    for least in (_LEAST_CROP * (1 + on_gpu), _LEAST_CROP // 2, _LEAST_CROP // 4):
        sides = np.minimum(np.maximum(needed, least), frames)
        if sides.prod() <= most / 2:
            break
    sides *= min(math.sqrt(most / sides.prod()), 1)
    height, width = (32 * max(round(side / 32), 2) for side in sides.tolist())
    return height, width


def choose_range(sizes: np.ndarray, usual: tuple[float, ...]) -> tuple[float, ...]:
    """Return the sides of the boxes that the first layer takes: the usual ones, or half of them.

    With half, a box spans half as many cells, so that the head sees both ends of a long one.
    Ordinary boxes are then learnt by fewer cells, and more slowly.
    """
    thin, ratios = sizes.min(1), sizes.max(1) / sizes.min(1)
    is_fine = np.median(thin) < _THIN_SHARE * usual[0] or np.quantile(ratios, 0.9) > _EXTREME_RATIO
    return (usual[0] / 2, usual[1] / 2) if is_fine else usual


def choose_layers(sizes: np.ndarray) -> list[tuple[int, int]]:
    """Return the layers nearest to the boxes, with each side up to 1.7 times longer or shorter.

    The sizes are in units of the least side that the first layer is meant for.
    """
    sizes = sizes[:: 1 + len(sizes) // 50_000]
    steps = np.log2(sizes)[:, None] + np.linspace(-0.75, 0.75, 4)[:, None]
    rows, columns = np.floor(steps).clip(0).astype(int).transpose(2, 0, 1) + 1
    pairs = np.stack(np.broadcast_arrays(rows[:, :, None], columns[:, None]), -1).reshape(-1, 2)
    pairs -= (pairs.min(1, keepdims=True) - _LEVELS).clip(0)
    layers, counts = np.unique(pairs, axis=0, return_counts=True)
    chosen = {(row, column) for row, column in layers[counts >= _LEAST_SHARE * len(pairs)].tolist()}
    # A layer reaches boxes four times its usual size, so rare outliers need one only beyond that.
    for row, column in sorted(layers.tolist(), key=sum, reverse=True):
        if not any(0 <= row - r <= 1 and 0 <= column - c <= 1 for r, c in chosen):
            chosen.add((row, column))
    return sorted(chosen | {(1, 1), (2, 2), (3, 3)})


def prune_layers(layers: list[tuple[int, int]], sizes: np.ndarray) -> list[tuple[int, int]]:
    """Hand the boxes of layers near the diagonal to the diagonal, which learns them in less time.

    The layers of 2:1 always go, as they have as many cells as the diagonal. Those of up to 8:1 go
    too if hardly any of the (N, 2) sizes is long. Layers beyond the diagonal's last level stay.
    """
    is_long = sizes.max(1) > _LONG_RATIO * sizes.min(1)
    reach = 1 if is_long.mean() >= _LONG_SHARE else 3
    gone = {layer for layer in layers if max(layer) <= min(min(layer) + reach, _LEVELS)}
    return sorted(set(layers) - gone | {(max(layer), max(layer)) for layer in gone})
