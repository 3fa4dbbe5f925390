"""In every release of MMEngine, the registries' default scope is one value for the process."""

from collections.abc import Iterator
from contextlib import contextmanager

from mmengine.registry import DefaultScope

from .lock import STACK_LOCK


@contextmanager
def mmdet_scope() -> Iterator[None]:
    """Look names up in MMDetection's registries within the block, one thread at a time."""
    with STACK_LOCK, DefaultScope.overwrite_default_scope("mmdet"):
        yield
