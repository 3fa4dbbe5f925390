"""An order for large images that do not all fit into memory."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from mmdet.registry import DATA_SAMPLERS
from mmengine.dataset import InfiniteSampler


@DATA_SAMPLERS.register_module()
class PoolSampler(InfiniteSampler):
    """Take the images a pool at a time, and go through each pool several times, in random orders.

    A data set whose cache holds a pool then decodes an image once for ``visits`` crops.

    Args:
        pool: The number of images in a pool.
        visits: How often each of them is drawn before the next pool begins.
    """

    def __init__(self, *args: Any, pool: int, visits: int, **kwargs: Any) -> None:
        self.pool = pool
        self.visits = visits
        super().__init__(*args, **kwargs)

    def _infinite_indices(self) -> Iterator[int]:
        images, rng = super()._infinite_indices(), np.random.default_rng(self.seed)
        while pool := list(islice(images, self.pool)):
            for _ in range(self.visits):
                yield from rng.permutation(pool).tolist()
