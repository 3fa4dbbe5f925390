"""How much of each pixel a mask covers, in any window and at any scale.

The memory follows the window's pixels and the mask's outline, and never the image's size.
"""

from collections.abc import Sequence

import numpy as np

from .run_lengths import Patch, ranges, spans

# A polygon is measured exactly along this many vertical lines in each pixel.
_LINES = 4
# An object that fills less than this share of its box counts as thin.
THIN_SHARE = 0.25


def coverage(mask: list | dict, window: Sequence[float], size: Sequence[int]) -> np.ndarray:
    """Draw polygons or run lengths within an (x1, y1, x2, y2), as (height, width) from 0 to 1.

    The values add up to the mask's area, even if it is far thinner than a pixel.
    """
    if isinstance(mask, list):
        parts = [_polygon_spans(to_window(polygon, window, size), size[1]) for polygon in mask]
        boxes = np.concatenate([np.zeros((0, 4)), *parts])
    else:
        boxes = to_window(spans(mask), window, size).reshape(-1, 4)
    shares, x, y = cover(boxes, size)
    drawn = np.zeros(size, np.float32)
    drawn[y : y + shares.shape[0], x : x + shares.shape[1]] = shares.clip(0, 1)
    return drawn


def to_window(
    points: Sequence | np.ndarray, window: Sequence[float], size: Sequence[int]
) -> np.ndarray:
    """Return pairs of x and y as (N, 2), in a window that is drawn at a (height, width)."""
    start, end = np.reshape(window, (2, 2))
    return (np.reshape(points, (-1, 2)) - start) * (size[::-1] / np.maximum(end - start, 1e-6))


def cover(boxes: np.ndarray, size: Sequence[int]) -> Patch:
    """Return the share of each pixel of a (height, width) that lies in (N, 4) separate boxes."""
    boxes = boxes.clip(0, np.tile(size[::-1], 2))
    boxes = boxes[(boxes[:, 2:] > boxes[:, :2]).all(1)]
    if not len(boxes):
        return Patch(np.zeros((0, 0)), 0, 0)
    start = boxes[:, :2].min(0).astype(int)
    width, height = np.ceil(boxes[:, 2:].max(0)).astype(int) - start
    # Each corner adds or takes away all that lies below it and to its right.
    corners = boxes[:, [0, 1, 2, 3, 0, 3, 2, 1]].reshape(-1, 4, 2) - start
    fractions, cells = np.modf(corners)
    weights, places = np.stack([1 - fractions, fractions]), np.stack([cells, cells + 1]).astype(int)
    values = weights[:, None, ..., 1] * weights[..., 0] * (1, 1, -1, -1)
    places = places[:, None, ..., 1] * (width + 2) + places[..., 0]
    steps = np.bincount(places.ravel(), values.ravel(), (height + 2) * (width + 2))
    return Patch(steps.reshape(height + 2, -1)[:-2, :-2].cumsum(0).cumsum(1), *start.tolist())


def _polygon_spans(points: np.ndarray, width: int) -> np.ndarray:
    """Return (N, 4) narrow boxes, from each crossing of a vertical line to the next."""
    first = points * (_LINES, 1)
    second = np.roll(first, -1, 0)
    reach = np.ceil(np.sort([first[:, 0], second[:, 0]], 0) - 0.5).clip(0, width * _LINES)
    edges, lines = ranges(*reach.astype(int))
    (x, y), (across, down) = first[edges].T, (second - first)[edges].T
    heights = y + (lines + 0.5 - x) * down / across
    order = np.lexsort([heights, lines])
    left, (top, bottom) = lines[order[::2]], heights[order].reshape(-1, 2).T
    return np.stack([left / _LINES, top, (left + 1) / _LINES, bottom], 1)
