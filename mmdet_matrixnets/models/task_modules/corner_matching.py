"""Which top-left and bottom-right corners make a box."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ...matrix import MatrixLayout
from ...uploads import uploaded
from ..layers import CellGrid
from .peaks import Peaks

# An offset moves a corner by at most a cell, so the size of a pair changes by at most two.
_OFFSET_SLACK = 2


class Corners(NamedTuple):
    """(..., 2) where corners are, and the distance to the centre that each predicts, in cells."""

    point: Tensor
    half: Tensor


def possible_pairs(
    top_left: Peaks,
    bottom_right: Peaks,
    batch_size: int,
    grid: CellGrid,
    layout: MatrixLayout,
    score_thr: float,
) -> tuple[Tensor, ...]:
    """Find the pairs that may be a box, whatever the regression towers say.

    They share image, layer and class, score above ``score_thr`` on average, and lie at a distance
    that their layer can take. No other corner needs regressing.

    Returns:
        The pairs' mean scores and the indices of their two corners, which broadcast together.
    """
    groups = batch_size * len(layout)
    keys = [p.channel * groups + p.image * len(layout) + p.layer for p in (top_left, bottom_right)]
    first, second = grid.sieve.pairs(keys[0], keys[1], groups)
    bounds = uploaded(layout.size_bounds, grid.scales.device).flip(-1) / grid.scales[:, None]
    low, high = (top_left.point[:, None] + bounds[top_left.layer])[first].unbind(-2)
    end = bottom_right.point.to(bounds)[second]
    scores = (top_left.score[first] + bottom_right.score[second]) / 2
    possible = (scores > score_thr) & (keys[0][first] == keys[1][second])
    for least, most, place in _by_axis(low - _OFFSET_SLACK, high + _OFFSET_SLACK, end):
        possible = possible & (place >= least) & (place <= most)
    scores = scores.where(possible, -torch.inf)
    return grid.sieve.sift(scores, scores, first, second)


def centers_agree(
    top_left: Corners, bottom_right: Corners, size_tolerance: float, center_tolerance: float
) -> Tensor:
    """Say which pairs of corners point at one centre.

    Args:
        size_tolerance: How far the sum of the two distances to the centre may be from the distance
            between the corners, as a share of that.
        center_tolerance: How far the two may be from each other, in cells over both axes.
    """
    spans, gaps = [], []
    for start, half_a, end, half_b in _by_axis(*top_left, *bottom_right):
        size = end - start
        spans.append((size > 0) & ((half_a + half_b - size).abs() <= size_tolerance * size))
        gaps.append((half_a - half_b).abs())
    return spans[0] & spans[1] & (gaps[0] + gaps[1] <= center_tolerance)


def layers_take(
    layer: Tensor, start: Tensor, end: Tensor, grid: CellGrid, layout: MatrixLayout
) -> Tensor:
    """Say which boxes from ``start`` to ``end``, (..., 2) in cells, have a size for their layer."""
    width, height = ((b - a) * scale for a, b, scale in _by_axis(start, end, grid.scales[layer]))
    # The tolerance keeps rounding from losing a box that lies on the edge of a range.
    return layout.takes(layer, height, width, tolerance=1e-3)


def _by_axis(*points: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Yield every x, then every y. Broadcasting is slow over a last axis of two."""
    return zip(*(point.unbind(-1) for point in points), strict=True)
