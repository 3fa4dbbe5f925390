"""MatrixNets for MMDetection.

Importing this package loads neither torch nor MMDetection, so that the ops can be used alone.
Configs import :mod:`mmdet_matrixnets.register`, which adds every component to the registries.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import InputError

if TYPE_CHECKING:
    from .apis import Detections, Detector, Run, analyze, evaluate, train

__all__ = ["Detections", "Detector", "InputError", "Run", "analyze", "evaluate", "train"]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("mmdet-matrixnets")
    if name in __all__:
        return getattr(import_module(".apis", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
