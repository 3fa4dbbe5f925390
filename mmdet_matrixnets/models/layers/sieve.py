"""The steps of decoding whose results have a size that depends on the scores."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


class Sieve:
    """Drop the entries that decoding has rejected, so that later steps spend nothing on them.

    Decoding rejects an entry by giving it a score of minus infinity, and leaves its removal to a
    sieve. It must be right whether or not the entry is removed, so a subclass may leave it there.
    """

    def grid_of(self, maps: Sequence[Tensor], strides: Sequence[tuple[int, int]]) -> Any:
        """Return a stand-in for the ``CellGrid`` of some maps, or None if theirs will do."""
        return None

    def largest(self, entries: Tensor, limit: int, sorted: bool = True) -> tuple[Tensor, Tensor]:
        """Return the values and columns of each row's ``limit`` largest entries, or of all."""
        values, columns = entries.topk(min(limit, entries.shape[1]), sorted=sorted)
        return values, columns

    def top(self, entries: Tensor, limit: int) -> tuple[Tensor, Tensor]:
        """Return the same in order. A subclass may fill up to ``limit`` with rejected entries."""
        return self.largest(entries, limit)

    def sift(self, scores: Tensor, *fields: Tensor) -> tuple[Tensor, ...]:
        """Return each of the (N, ...) fields without the rows whose (N,) score is rejected."""
        kept = (scores > -torch.inf).nonzero()[:, 0]
        return tuple(field[kept] for field in fields)

    def best(self, scores: Tensor, groups: Tensor, count: int, limit: int) -> Tensor:
        """Index the ``limit`` best of each of ``count`` groups, by group and by falling score."""
        order = scores.argsort(descending=True, stable=True)
        groups, by_group = groups[order].sort(stable=True)
        order = order[by_group]
        return order[(_rank_in_group(groups) < limit) & (scores[order] > -torch.inf)]

    def rows(self, groups: Tensor, count: int) -> Tensor:
        """Index the entries of ``count`` groups, not all empty, as rows that are padded with -1."""
        groups, order = groups.sort(stable=True)
        rank = _rank_in_group(groups)
        slots = groups.new_full((count, int(rank.max()) + 1), -1)
        slots[groups, rank] = order
        return slots

    def pairs(self, left: Tensor, right: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Return indices that broadcast to every ``(i, j)`` with ``left[i] == right[j]``.

        Keys are equal only within one of ``count`` groups. A subclass may add other pairs.
        """
        keys, order = right.sort(stable=True)
        begin = torch.searchsorted(keys, left)
        counts = torch.searchsorted(keys, left, right=True) - begin
        first = torch.repeat_interleave(counts)
        shift = begin - (counts.cumsum(0) - counts)
        return first, order[torch.arange(len(first), device=first.device) + shift[first]]

    def best_pairs(
        self, scores: Tensor, groups: Tensor, count: int, limit: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Choose among scored :meth:`pairs` as :meth:`best` does.

        Returns:
            The scores of the chosen pairs, and their places in the two flattened indices.
        """
        kept = self.best(scores, groups, count, limit)
        return scores[kept], kept, kept


SIEVE = Sieve()


def _rank_in_group(groups: Tensor) -> Tensor:
    """Count from 0 within each run of a sorted tensor."""
    return torch.arange(len(groups), device=groups.device) - torch.searchsorted(groups, groups)
