"""Make each step's randomness depend on the seed, the rank and the step's number alone.

A resumed run then equals an unbroken one, with any number of workers, and no generator's state has
to be stored.
"""

import random
from collections.abc import Iterator, Sequence
from itertools import chain, count, islice
from typing import Any, NamedTuple

import numpy as np
import torch
from mmdet.registry import DATA_SAMPLERS
from mmengine.dataset import DefaultSampler, InfiniteSampler
from mmengine.dist import get_rank
from torch.utils.data import BatchSampler


def seed_generators(*key: int) -> None:
    """Seed the generators of Python, NumPy and PyTorch's CPU from some non-negative integers."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


class View(NamedTuple):
    """An image's index, and a number that alone decides how the pipeline augments it."""

    image: int
    number: int


@DATA_SAMPLERS.register_module()
class SeededBatchSampler:
    """Another batch sampler's batches, each of which seeds the process that loads it.

    Args:
        batches: The config of that batch sampler, or None for PyTorch's.
        seed: The run's seed.
        endless: Go through the data again and again, for a loop that counts iterations.
    """

    def __init__(
        self,
        sampler: Any,
        batch_size: int,
        batches: dict | None,
        drop_last: bool,
        seed: int,
        endless: bool,
    ) -> None:
        self.sampler = sampler
        self.batch_size = batch_size
        self.seed = seed
        self.endless = endless
        self.step = 0
        shared = {"sampler": sampler, "batch_size": batch_size}
        self._batches: Any = (
            DATA_SAMPLERS.build(batches, default_args=shared)
            if batches
            else BatchSampler(sampler, batch_size, drop_last)
        )

    def resume(self, seed: int, step: int) -> None:
        """Take on the seed of a checkpoint, and continue from its step."""
        self.seed, self.step = seed, step
        if isinstance(self.sampler, DefaultSampler | InfiniteSampler):
            self.sampler.seed = seed
        if isinstance(self.sampler, InfiniteSampler):
            self.sampler.indices = self.sampler._indices_of_rank()

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator["_Batch"]:
        batches = self._batches
        if self.endless:
            batches = islice(chain.from_iterable(map(self._epoch, count())), self.step, None)
        for step, indices in enumerate(batches, self.step):
            yield _Batch(indices, (self.seed, get_rank(), step, 0))

    def _epoch(self, number: int) -> Any:
        if hasattr(self.sampler, "set_epoch"):
            self.sampler.set_epoch(number)
        return self._batches


class _Batch:
    """Indices. PyTorch's loader iterates over them in the worker, just before it loads them."""

    def __init__(self, indices: Sequence[int | View], key: tuple[int, ...]) -> None:
        self._indices = indices
        self._key = key

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[int]:
        seed_generators(*self._key)
        for index in self._indices:
            if isinstance(index, View):
                seed_generators(*self._key[:2], index.number, 2)
                yield index.image
            else:
                yield index
