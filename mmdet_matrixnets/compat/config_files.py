"""MMEngine 0.10.7 finds ``mmdet::`` configs through ``pkg_resources``, which setuptools dropped."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path


@contextmanager
def lending_pkg_resources() -> Iterator[None]:
    """Offer a stand-in for the module within the block, unless the real one is installed."""
    if find_spec("pkg_resources"):
        yield
        return
    folder = str(Path(__file__).with_name("_stand_ins"))
    sys.path.append(folder)
    try:
        yield
    finally:
        sys.path.remove(folder)
        sys.modules.pop("pkg_resources", None)
