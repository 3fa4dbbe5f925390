"""Batches of inputs that have one shape, since padding would change what a model finds."""

from collections.abc import Callable, Iterator, Sequence
from itertools import batched


def batches_by_shape(
    shapes: Sequence[tuple[int, ...]], size: Callable[[tuple[int, ...]], int]
) -> Iterator[tuple[int, ...]]:
    """Yield the indices of equal shapes, at most ``size(shape)`` at a time."""
    for shape in dict.fromkeys(shapes):
        yield from batched((row for row, other in enumerate(shapes) if other == shape), size(shape))
