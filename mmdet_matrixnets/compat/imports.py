"""Import PyTorch and MMDetection quietly and quickly.

MMDetection prints a line for each optional package that it lacks. The imports also create about a
million objects, which Python's collector would search again and again for cycles.
"""

import contextlib
import io
from collections.abc import Iterator

from .collector import without_collection
from .lock import STACK_LOCK


@contextlib.contextmanager
def importing_the_stack() -> Iterator[None]:
    """Hide what the block prints and pause the collector, in one thread at a time."""
    with STACK_LOCK, contextlib.redirect_stdout(io.StringIO()), without_collection():
        yield
