"""The best cells of a batch of score maps."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..layers import CellGrid, shapes_are_fixed


class Peaks(NamedTuple):
    """N entries of score maps. ``cell`` is their number in the grid; ``point`` is (N, 2)."""

    image: Tensor
    layer: Tensor
    cell: Tensor
    point: Tensor
    channel: Tensor
    score: Tensor

    def take(self, index: Tensor) -> "Peaks":
        return Peaks(*(field[index] for field in self))


def find_peaks(
    logits: Sequence[Tensor],
    grid: CellGrid,
    per_layer: int,
    score_thr: float = 0,
    local_maxima: bool = False,
) -> Peaks:
    """Return the best entries of each image and layer, over all cells and channels.

    Args:
        logits: One (B, C, H, W) map per layer.
        per_layer: How many to keep at most.
        score_thr: The probability that an entry must exceed.
        local_maxima: Whether it must also be the largest of its channel within 3 x 3 cells.
    """
    channels = logits[0].shape[1]
    values, places = [], []
    for start, x in zip(grid.starts, logits, strict=True):
        if local_maxima:
            x = x.where(x == F.max_pool2d(x, 3, stride=1, padding=1), -torch.inf)
        x = x.permute(0, 2, 3, 1).flatten(1, 2)
        # The best entries lie in the cells whose own best are highest, so only those are sorted.
        cells = x.amax(2).topk(min(per_layer, x.shape[1]), sorted=False).indices
        entries = x.gather(1, cells[..., None].expand(-1, -1, channels)).flatten(1).float()
        best = entries.topk(min(per_layer, entries.shape[1]))
        value, index = best.values, best.indices
        if shapes_are_fixed():
            missing = (0, per_layer - value.shape[1])
            value, index = F.pad(value, missing, value=-torch.inf), F.pad(index, missing)
        values.append(value)
        places.append((start + cells.gather(1, index // channels)) * channels + index % channels)
    logit, place = torch.cat(values, 1), torch.cat(places, 1)
    score = logit.sigmoid()
    if shapes_are_fixed():
        image = torch.arange(len(score), device=score.device).repeat_interleave(score.shape[1])
        # A runtime's approximate sigmoid need not reach 0.
        is_peak = (score > score_thr) & (logit > -100)
        score, place = score.where(is_peak, -torch.inf).flatten(), place.flatten()
    else:
        image, column = (score > score_thr).nonzero(as_tuple=True)
        score, place = score[image, column], place[image, column]
    cell, channel = place // channels, place % channels
    return Peaks(
        image, grid.layer[cell], image * grid.size + cell, grid.point[cell], channel, score
    )
