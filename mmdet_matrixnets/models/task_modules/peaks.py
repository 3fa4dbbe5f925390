"""The best cells of a batch of score maps."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..layers import CellGrid, FadeIn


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
    fade: FadeIn | None = None,
) -> Peaks:
    """Return the best entries of each image and layer, over all cells and channels.

    Args:
        logits: One (B, C, H, W) map per layer, or one map of all cells to choose among them all.
        per_layer: How many to keep at most.
        score_thr: The probability that an entry must exceed.
        local_maxima: Whether it must also be the largest of its channel within 3 x 3 cells.
        fade: What lowers the scores of layers that are still new.
    """
    channels = logits[0].shape[1]
    values, places, start = [], [], 0
    for x in logits:
        if local_maxima:
            x = x.where(x == F.max_pool2d(x, 3, stride=1, padding=1), -torch.inf)
        x = x.permute(0, 2, 3, 1).flatten(1, 2)
        # The best entries lie in the cells whose own best are highest, so only those are sorted.
        cells = grid.sieve.largest(x.amax(2), per_layer, sorted=False)[1]
        entries = x.gather(1, cells[..., None].expand(-1, -1, channels)).flatten(1).float()
        value, index = grid.sieve.top(entries, per_layer)
        values.append(value)
        places.append((start + cells.gather(1, index // channels)) * channels + index % channels)
        start += x.shape[1]
    logit, place = torch.cat(values, 1), torch.cat(places, 1)
    score = logit.sigmoid()
    if fade:
        score = score * fade.by_layer()[grid.layer[place // channels]]
    # An approximate sigmoid need not be 0 at minus infinity, so the logit is asked too.
    score = score.where((score > score_thr) & (logit > -torch.inf), -torch.inf).flatten()
    image = torch.arange(len(logit), device=logit.device)[:, None].expand_as(logit).flatten()
    image, place, score = grid.sieve.sift(score, image, place.flatten(), score)
    cell, channel = place // channels, place % channels
    return Peaks(
        image, grid.layer[cell], image * grid.size + cell, grid.point[cell], channel, score
    )
