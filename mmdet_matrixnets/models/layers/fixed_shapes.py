"""A mode of inference in which no shape depends on the scores, as an exported graph needs.

Towers are plain convolutions over every cell. Peaks and candidates that would be dropped stay in
place, with a score of minus infinity. So every image, and every layer within it, has equally many
rows, and those lie together.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_fixed = ContextVar("fixed_shapes", default=False)


@contextmanager
def fixed_shapes() -> Iterator[None]:
    token = _fixed.set(True)
    try:
        yield
    finally:
        _fixed.reset(token)


def shapes_are_fixed() -> bool:
    return _fixed.get()
