"""Continue a resumed run's order of images, without loading those that it has seen."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from mmengine.dataset import DefaultSampler, InfiniteSampler
from mmengine.runner import IterBasedTrainLoop, Runner


def continue_data_order(runner: Runner) -> None:
    """Give the sampler the resumed seed and position. MMEngine would read every past batch."""
    loop, loader = runner.train_loop, runner.train_dataloader
    sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
    if isinstance(sampler, DefaultSampler | InfiniteSampler):
        sampler.seed = runner.seed
    if not isinstance(loop, IterBasedTrainLoop):
        return
    if isinstance(sampler, InfiniteSampler):
        fresh = InfiniteSampler(sampler.dataset, sampler.shuffle, sampler.seed)
        sampler.indices = islice(fresh, loop.iter * loader.batch_sampler.batch_size, None)
    elif isinstance(sampler, DefaultSampler):
        sampler.seed += loop.iter  # A new order, since the loop counts its epochs from 0 again.
    loop.dataloader_iterator = _Advanced(type(loop.dataloader_iterator)(loader), loop.iter)


class _Advanced:
    """Batches that are already past the ones which the loop is about to skip."""

    def __init__(self, batches: Iterator, skipped: int) -> None:
        self._batches = batches
        self._to_skip = skipped

    def skip_iter(self, count: int) -> None:
        """OneDL's MMEngine skips by this call, and the original by ``next``."""
        self._to_skip -= count

    def __next__(self) -> Any:
        if self._to_skip > 0:
            self._to_skip -= 1
            return None
        return next(self._batches)
