"""Outline an object that is thinner than the cells of its predicted mask.

A long, slanted object runs from corner to corner of its box. At 3,000 x 10 pixels and 45 degrees,
it covers less than a fifth of any of the 28 x 28 cells, so no probability reaches 0.5. But the sum
of a column's probabilities is the object's thickness there, and their centre is its place.
"""

from collections.abc import Sequence

import numpy as np

from ..datasets.outlines import rectangle

# All lengths are in cells, and are measured down a column.
_MOST_THICKNESS = 2.0
_REACH = 3  # How far from its crest a model's doubt may spread the object.
_MOST_WOBBLE = 0.25  # A straight object's centres stay this near to a line, on average.
# A cell is part of the object if it has this share of the highest probability.
_CORE = 0.35
_LEAST_SPAN = 0.7  # Of each side of the box.
_MOST_TAPER = 0.25  # The deviation of an even thickness, over its mean.


def find_ribbon(probabilities: np.ndarray, box: Sequence[float]) -> np.ndarray | None:
    """Return the (N, 2) outline in pixels, or None if (h, w) probabilities show another shape.

    That of a straight object of even thickness is a rectangle.
    """
    height, width = probabilities.shape
    start, end = np.reshape(box, (2, 2))
    cell = (end - start) / (width, height)
    is_core = probabilities > _CORE * probabilities.max()
    columns = np.flatnonzero(is_core.any(0))
    if len(columns) < max(_LEAST_SPAN * width, _REACH**2) or cell.min() <= 0:
        return None
    columns = np.arange(columns[0], columns[-1] + 1)
    rows, crests = np.arange(height)[:, None], probabilities[:, columns].argmax(0)
    is_near = np.abs(rows - crests) <= _REACH
    values = probabilities[:, columns] * is_near
    thickness = values.sum(0)
    if (
        np.ptp(crests) < _LEAST_SPAN * height
        or np.abs(np.diff(crests)).max() > _REACH
        or (is_core[:, columns] & ~is_near).any()
        or thickness.min() <= 0
        or np.quantile(thickness, 0.8) >= _MOST_THICKNESS
    ):
        return None
    x = start[0] + (columns + 0.5) * cell[0]
    y = start[1] + ((values * rows).sum(0) / thickness + 0.5) * cell[1]
    thickness, reach = thickness * cell[1], x[[0, -1]] + (-cell[0] / 2, cell[0] / 2)

    inner = slice(2, -2)  # The box cuts off what is spread around the object's ends.
    line = np.polynomial.Polynomial.fit(x[inner], y[inner], 1).convert()
    is_straight = np.std((y - line(x))[inner]) < min(_MOST_WOBBLE * cell[1], np.std(y[inner]) / 2)
    if is_straight and thickness[inner].std() < _MOST_TAPER * thickness[inner].mean():
        return _bar(line, thickness[inner].mean(), reach, (start[1], end[1]))
    x[[0, -1]] = reach
    y[1:-1] = np.convolve(y, (0.25, 0.5, 0.25), "valid")  # A centre leans to its cell's middle.
    y = line(x) if is_straight else y
    return np.column_stack([np.r_[x, x[::-1]], np.r_[y - thickness / 2, (y + thickness / 2)[::-1]]])


def _bar(
    line: np.polynomial.Polynomial, thickness: float, across: np.ndarray, down: Sequence[float]
) -> np.ndarray:
    """Return the corners of the longest rectangle on a line that ends within ranges of x and y."""
    offset, slope = map(float, line.coef)
    angle = np.arctan(slope)
    width = max(thickness * np.cos(angle), 1)
    limits = across, np.sort((np.array(down) - offset) / slope)
    left, right = np.max(limits, 0)[0], np.min(limits, 0)[1]
    length = (right - left) / np.cos(angle) - width * min(abs(slope), 1 / abs(slope))
    x = (left + right) / 2
    upright = [x - length / 2, line(x) - width / 2, length, width]
    return np.reshape(rectangle(upright, np.degrees(angle)), (4, 2))
