"""What MMEngine 0.10.7 imports from ``pkg_resources`` to find the folder of ``mmdet::``."""

from typing import NoReturn


class DistributionNotFound(Exception):
    """Makes MMEngine ask the import system, which also finds editable installs."""


def get_distribution(name: str) -> NoReturn:
    raise DistributionNotFound(name)
