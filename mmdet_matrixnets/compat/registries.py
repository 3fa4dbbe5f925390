"""Use MMEngine from several threads.

In every release, reading a config edits ``sys.modules``, and the registries' default scope is one
value for the whole process.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from mmengine.registry import DefaultScope

STACK_LOCK = threading.RLock()


@contextmanager
def mmdet_scope() -> Iterator[None]:
    """Look names up in MMDetection's registries within the block, one thread at a time."""
    with STACK_LOCK, DefaultScope.overwrite_default_scope("mmdet"):
        yield
