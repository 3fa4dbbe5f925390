"""Decoding in which no shape depends on the scores, as a graph needs."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..models.layers import Sieve

# The padding around a picture has logits far below this, and no trained model's peak does.
_LEAST_LOGIT = -100


class FixedSieve(Sieve):
    """Leave rejected entries in place.

    Every image, and every layer within it, then has equally many rows, and those lie together. So
    a group is a row of a matrix, and nothing has to be sorted by group.
    """

    def top(self, entries: Tensor, limit: int) -> tuple[Tensor, Tensor]:
        values, columns = super().top(entries, limit)
        values, missing = values.where(values > _LEAST_LOGIT, -torch.inf), limit - values.shape[1]
        return F.pad(values, (0, missing), value=-torch.inf), F.pad(columns, (0, missing))

    def sift(self, scores: Tensor, *fields: Tensor) -> tuple[Tensor, ...]:
        return fields

    def best(self, scores: Tensor, groups: Tensor, count: int, limit: int) -> Tensor:
        scores = scores.view(count, -1)
        first = torch.arange(0, scores.numel(), scores.shape[1], device=scores.device)
        return (first[:, None] + super().top(scores, limit)[1]).flatten()

    def rows(self, groups: Tensor, count: int) -> Tensor:
        return torch.arange(groups.shape[0], device=groups.device).view(count, -1)

    def pairs(self, left: Tensor, right: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Return all pairs within each group of K, as (count, K, 1) and (count, 1, K) indices."""
        rows = self.rows(left, count)
        return rows[:, :, None], rows[:, None]

    def best_pairs(
        self, scores: Tensor, groups: Tensor, count: int, limit: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        size = scores.shape[1]
        best, pair = super().top(scores.flatten(1), limit)
        start = size * torch.arange(count, device=scores.device)[:, None]
        return best.flatten(), (start + pair // size).flatten(), (start + pair % size).flatten()


FIXED_SIEVE = FixedSieve()
