"""Count the boxes that a model's scale makes too thin to find, and name the remedy."""

import math
from collections.abc import Callable

import numpy as np

from .coco_file import CocoFile, covered_area
from .coverage import THIN_SHARE
from .scaling import MAX_INPUT_PIXELS, Scaling

# In pixels of the network's input. The finest layer of the matrix has a stride of 8.
TOO_THIN = 8
NOTABLE_SHARE = 0.1


def box_sizes(coco: CocoFile, scaling: Scaling) -> np.ndarray:
    """Return the (N, 2) heights and widths of the boxes, but crowds, in a network's input."""
    sizes = np.array([entry["bbox"][:1:-1] for entry in _objects(coco)]).reshape(-1, 2)
    return sizes * _factors(coco, scaling)[:, None]


def thicknesses(coco: CocoFile, scaling: Scaling) -> np.ndarray:
    """Return the (N,) shorter sides of those boxes or, for a slanted object, its mask's width."""
    return np.array(list(map(_thickness, _objects(coco)))) * _factors(coco, scaling)


def describe_thin_boxes(coco: CocoFile, scaling: Scaling, is_automatic: bool) -> str:
    """Say what share of the boxes is too thin and, if it is notable, what to do about it."""
    share = np.mean(thicknesses(coco, scaling) < TOO_THIN)
    text = f"{share:.0%} of the boxes are under {TOO_THIN} pixels wide or high at this scale."
    if share <= NOTABLE_SHARE:
        return text
    sides = thicknesses(coco, Scaling())
    most = math.sqrt(MAX_INPUT_PIXELS / max(i["height"] * i["width"] for i in coco.images))
    factor = min(_two_digits(TOO_THIN / np.quantile(sides, NOTABLE_SHARE), math.ceil), 16)
    factor = max(min(factor, _two_digits(most, math.floor)), 0.01)
    remedies = []
    if (left := np.mean(sides * factor < TOO_THIN)) < share:
        remedies.append(f"pass --scale {factor:g}, which leaves {left:.0%} and takes more time")
    if not is_automatic:
        remedies.append("name no config, so that the automatic recipe chooses the scale")
    advice = f" To make them larger, {', or '.join(remedies)}." if remedies else ""
    return f"{text} Such boxes are often missed.{advice}"


def _thickness(entry: dict) -> float:
    width, height = entry["bbox"][2:]
    least = THIN_SHARE * width * height
    # Measuring a mask takes time, but some tools state the box's area in its place, or a stale one.
    if least <= entry["area"] < 0.99 * width * height or (area := covered_area(entry)) >= least:
        return min(width, height)
    return area / math.hypot(width, height)


def _objects(coco: CocoFile) -> list[dict]:
    return [entry for entry in coco.annotations if not entry["iscrowd"]]


def _factors(coco: CocoFile, scaling: Scaling) -> np.ndarray:
    scales = {i["id"]: scaling.factor(i["height"], i["width"]) for i in coco.images}
    return np.array([scales[entry["image_id"]] for entry in _objects(coco)])


def _two_digits(value: float, rounding: Callable[[float], int]) -> float:
    places = 1 - math.floor(math.log10(value))
    return round(rounding(value * 10**places) / 10**places, places)
