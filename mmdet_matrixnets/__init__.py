"""MatrixNets for MMDetection.

Importing this package loads neither torch nor MMDetection, so that the ops can be used alone.
Configs import :mod:`mmdet_matrixnets.register`, which adds every component to the registries.
"""

from importlib import import_module
from importlib.metadata import version

__version__ = version("mmdet-matrixnets")


def __getattr__(name: str) -> type:
    if name == "Detector":
        return import_module(".apis", __name__).Detector
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
