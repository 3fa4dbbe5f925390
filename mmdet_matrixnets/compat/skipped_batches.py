"""Resume a loop that counts iterations, without reading its past batches again.

MMEngine 0.10.7 loads and discards each of them, and so does OneDL's under a batch sampler. The
former also starts to prefetch as the loop is built, before the checkpoint has been read.
"""

from collections.abc import Iterator
from typing import Any

from mmengine.runner import IterBasedTrainLoop


def restart_batches(loop: IterBasedTrainLoop) -> None:
    """Read on from the loop's sampler, which must already stand at the loop's iteration."""
    fresh = type(loop.dataloader_iterator)(loop.dataloader)
    loop.dataloader_iterator = _Advanced(fresh, loop.iter)  # type: ignore[assignment]


class _Advanced:
    """Batches that are already past the ones which the loop is about to skip."""

    def __init__(self, batches: Iterator, skipped: int) -> None:
        self.batches = batches
        self._to_skip = skipped

    def skip_iter(self, count: int) -> None:
        """OneDL's MMEngine skips by this call, and the original by ``next``."""
        self._to_skip -= count

    def __next__(self) -> Any:
        if self._to_skip > 0:
            self._to_skip -= 1
            return None
        return next(self.batches)
