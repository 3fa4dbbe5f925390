"""Show each random crop several times, so that a frozen backbone computes its features once."""

import math
from collections import deque
from collections.abc import Iterator
from itertools import batched

from mmdet.registry import DATA_SAMPLERS
from mmengine.dataset import InfiniteSampler

from .seeding import View


@DATA_SAMPLERS.register_module()
class RepeatedViewSampler:
    """A batch sampler that makes a view of each index of an endless sampler, and repeats it.

    New views come at a steady rate, so that all steps take equally long.

    Args:
        repeats: How often a view is shown.
        gap: The number of new views between two showings. It is shorter early in the run.
    """

    def __init__(self, sampler: InfiniteSampler, batch_size: int, repeats: int, gap: int) -> None:
        self.sampler = sampler
        self.batch_size = batch_size
        self.repeats = repeats
        self.gap = gap

    def __len__(self) -> int:
        return math.ceil(len(self.sampler) * self.repeats / self.batch_size)

    def __iter__(self) -> Iterator[tuple[View, ...]]:
        return batched(self._views(), self.batch_size)

    def _views(self) -> Iterator[View]:
        recent: deque[View] = deque(maxlen=(self.repeats - 1) * self.gap + 1)
        for number, index in enumerate(self.sampler):
            recent.appendleft(View(index, number))
            # Early on, the lags grow with the run, so that no view is shown far more than the rest.
            gap = min(self.gap, number / self.repeats)
            for turn in range(self.repeats):
                yield recent[round(turn * gap)]
