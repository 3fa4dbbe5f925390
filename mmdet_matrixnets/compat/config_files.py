"""Let MMEngine find the bases of a config.

No release knows a ``package::`` outside its own list. Release 0.10.7 finds even ``mmdet::`` through
``pkg_resources``, which setuptools has dropped.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from mmengine.config import Config

from .lock import STACK_LOCK


def read_config_file(path: Path, prefix: str, locate: Callable[[str], Path]) -> Config:
    """Read a config in which a base that starts with ``prefix`` is the file ``locate`` gives."""

    def find_base(base: str, filename: str) -> tuple[str, str | None]:
        return (str(locate(base)), None) if base.startswith(prefix) else stock(base, filename)

    with STACK_LOCK, _lending_pkg_resources():
        stock = Config._get_cfg_path
        Config._get_cfg_path = staticmethod(find_base)  # type: ignore[method-assign,assignment]
        try:
            return Config.fromfile(path)
        finally:
            Config._get_cfg_path = staticmethod(stock)  # type: ignore[method-assign]


@contextmanager
def _lending_pkg_resources() -> Iterator[None]:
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
