"""Which top-left and bottom-right corners make a box."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ...matrix import MatrixLayout
from ..layers import CellGrid, shapes_are_fixed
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
) -> tuple[Tensor, Tensor, Tensor]:
    """Find the pairs that may be a box, whatever the regression towers say.

    They share image, layer and class, score above ``score_thr`` on average, and lie at a distance
    that their layer can take. No other corner needs regressing.

    Returns:
        Indices of the two corners, and which of those pairs are possible: all (N,) of them. With
        fixed shapes, they are (G, K, 1), (G, 1, K) and (G, K, K), for each image's layers.
    """
    groups = batch_size * len(layout)
    keys = [p.channel * groups + p.image * len(layout) + p.layer for p in (top_left, bottom_right)]
    if shapes_are_fixed():
        first = torch.arange(len(keys[0]), device=keys[0].device).view(groups, -1, 1)
        second = first.mT
    else:
        first, second = _join(*keys)
    bounds = layout.size_bounds.to(grid.scales).flip(-1) / grid.scales[:, None]
    low, high = (top_left.point[:, None] + bounds[top_left.layer])[first].unbind(-2)
    end = bottom_right.point.to(bounds)[second]
    possible = top_left.score[first] + bottom_right.score[second] > 2 * score_thr
    for least, most, place in _by_axis(low - _OFFSET_SLACK, high + _OFFSET_SLACK, end):
        possible = possible & (place >= least) & (place <= most)
    if shapes_are_fixed():
        return first, second, possible & (keys[0][first] == keys[1][second])
    kept = possible.nonzero()[:, 0]
    return first[kept], second[kept], possible[kept]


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


def shortlist(scores: Tensor, limit: int) -> tuple[Tensor, Tensor, Tensor]:
    """Drop the pairs that score minus infinity; with fixed shapes, keep ``limit`` of each layer.

    Returns:
        The scores that remain, and their places in the two flattened indices of the pairs.
    """
    if not shapes_are_fixed():
        kept = (scores > -torch.inf).nonzero()[:, 0]
        return scores[kept], kept, kept
    groups, count, _ = scores.shape
    best, pair = scores.flatten(1).topk(min(limit, count**2))
    start = count * torch.arange(groups, device=scores.device)[:, None]
    return best.flatten(), (start + pair // count).flatten(), (start + pair % count).flatten()


def _by_axis(*points: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Yield every x, then every y. Broadcasting is slow over a last axis of two."""
    return zip(*(point.unbind(-1) for point in points), strict=True)


def _join(left: Tensor, right: Tensor) -> tuple[Tensor, Tensor]:
    """Return all ``(i, j)`` with ``left[i] == right[j]``, without comparing every pair."""
    keys, order = right.sort(stable=True)
    begin = torch.searchsorted(keys, left)
    counts = torch.searchsorted(keys, left, right=True) - begin
    first = torch.repeat_interleave(counts)
    shift = begin - (counts.cumsum(0) - counts)
    return first, order[torch.arange(len(first), device=first.device) + shift[first]]
