"""Boxes, polygons and masks as COCO writes them. A polygon is a flat list of x and y in pixels."""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as mask_utils

_MALFORMED = (AttributeError, TypeError, KeyError, ValueError, OverflowError)


def numbers(values: Any) -> list[float]:
    """Return a list's values as floats, or nothing if any is not a finite number."""
    try:
        floats = list(map(float, values)) if isinstance(values, list) else []
    except _MALFORMED:
        return []
    return floats if math.isfinite(sum(floats)) else []


def enclose(points: list[float]) -> list[float]:
    """Return the [x, y, width, height] around a polygon."""
    x, y = min(points[::2]), min(points[1::2])
    return [x, y, max(points[::2]) - x, max(points[1::2]) - y]


def rectangle(box: list[float], degrees: float = 0.0) -> list[float]:
    """Return the polygon of an [x, y, width, height] box that is turned clockwise on its centre."""
    x, y, width, height = box
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    points = []
    for side_x, side_y in ((-1, -1), (1, -1), (1, 1), (-1, 1)):
        dx, dy = side_x * width / 2, side_y * height / 2
        points += [x + width / 2 + dx * cos - dy * sin, y + height / 2 + dx * sin + dy * cos]
    # Rounding keeps a quarter turn exact.
    return [round(value, 6) for value in points]


def mask_box(mask: Any) -> list[float]:
    """Return the box around polygons or run lengths, or nothing if they are malformed."""
    if isinstance(mask, list):
        points = numbers([value for polygon in mask for value in polygon])
        return enclose(points) if points else []
    try:
        return mask_utils.toBbox(compress(mask)).tolist()
    except _MALFORMED:
        return []


def mask_area(mask: Any) -> float:
    """Return the area of polygons or run lengths, or 0 if there are none or they are malformed."""
    if not mask:
        return 0.0
    try:
        if isinstance(mask, list):
            area = sum(cv2.contourArea(np.array(p, np.float32).reshape(-1, 2)) for p in mask)
            return area if math.isfinite(area) else 0.0
        return float(mask_utils.area(compress(mask)))
    except _MALFORMED:
        return 0.0


def unite(polygons: list[list[float]], masks: list[dict]) -> dict:
    """Return the run lengths of all that polygons and at least one mask cover."""
    drawn = mask_utils.frPyObjects(polygons, *masks[0]["size"]) if polygons else []
    return compress(mask_utils.merge([*masks, *drawn]))


def encode_polygons(polygons: list[list[float]], shape: Sequence[int]) -> dict:
    """Return the run lengths of polygons in an image of a (height, width), without drawing it."""
    drawn = mask_utils.frPyObjects(polygons or [[0.0] * 6], *map(int, shape))
    return compress(mask_utils.merge(drawn))


def compress(mask: dict) -> dict:
    """Return run lengths with their counts as text, which pycocotools and JSON both take."""
    counts = mask["counts"]
    if isinstance(counts, list):
        counts = mask_utils.frPyObjects(mask, *mask["size"])["counts"]
    return {"size": mask["size"], "counts": counts if isinstance(counts, str) else counts.decode()}
