"""Which top-left and bottom-right corners make a box."""

import torch
from torch import Tensor

from ...matrix import MatrixLayout
from ..layers import CellGrid, shapes_are_fixed
from .peaks import Peaks

# An offset moves a corner by at most a cell, so the size of a pair changes by at most two.
_OFFSET_SLACK = 2


def possible_pairs(
    top_left: Peaks,
    bottom_right: Peaks,
    batch_size: int,
    grid: CellGrid,
    layout: MatrixLayout,
    score_thr: float,
) -> tuple[Tensor, Tensor, Tensor]:
    """Find the pairs that may be a box, whatever the regression towers say.

    They share image, layer and class, score above ``score_thr`` on average, and lie at a distance
    that their layer can take. No other corner needs regressing.

    Returns:
        Indices of the two corners, and which of those pairs are possible: all of them, unless
        shapes are fixed.
    """
    groups = batch_size * len(layout)
    keys = [p.channel * groups + p.image * len(layout) + p.layer for p in (top_left, bottom_right)]
    if shapes_are_fixed():
        rows = torch.arange(len(keys[0]), device=keys[0].device).view(groups, -1, 1)
        first, second = (index.flatten() for index in torch.broadcast_tensors(rows, rows.mT))
    else:
        first, second = _join(*keys)
    bounds = layout.size_bounds.to(grid.scales).flip(-1) / grid.scales[:, None]
    low, high = bounds[top_left.layer[first]].unbind(1)
    span = bottom_right.point[second] - top_left.point[first]
    possible = ((span + _OFFSET_SLACK >= low) & (span - _OFFSET_SLACK <= high)).all(-1)
    possible &= top_left.score[first] + bottom_right.score[second] > 2 * score_thr
    if shapes_are_fixed():
        return first, second, possible & (keys[0][first] == keys[1][second])
    kept = possible.nonzero()[:, 0]
    return first[kept], second[kept], possible[kept]


def centers_agree(
    size: Tensor, half_a: Tensor, half_b: Tensor, size_tolerance: float, center_tolerance: float
) -> Tensor:
    """Say which pairs of corners point at one centre.

    Args:
        size: (N, 2) the distance between the corners, in cells.
        half_a: (N, 2) the distance to the centre that the top-left corner predicts, in cells.
        half_b: The same from the bottom-right corner.
        size_tolerance: How far, as a share of ``size``, the sum of the two may be from it.
        center_tolerance: How far the two may be from each other, in cells over both axes.
    """
    spans = (size > 0) & ((half_a + half_b - size).abs() <= size_tolerance * size)
    return spans.all(-1) & ((half_a - half_b).abs().sum(-1) <= center_tolerance)


def _join(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Return all ``(i, j)`` with ``left[i] == right[j]``, without comparing every pair."""
    keys, order = right.sort(stable=True)
    begin = torch.searchsorted(keys, left)
    counts = torch.searchsorted(keys, left, right=True) - begin
    first = torch.repeat_interleave(counts)
    shift = begin - (counts.cumsum(0) - counts)
    return first, order[torch.arange(len(first), device=first.device) + shift[first]]
