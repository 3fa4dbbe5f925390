"""All that the commands can do. Each name is imported on first use, to keep start-up short."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..results import Detections
    from .analysis import analyze
    from .conversion import convert
    from .demonstration import demo
    from .detector import Detector
    from .testing import evaluate
    from .training import Run, train

__all__ = ["Detections", "Detector", "Run", "analyze", "convert", "demo", "evaluate", "train"]

_MODULES = {
    "Detections": "..results",
    "Detector": ".detector",
    "Run": ".training",
    "analyze": ".analysis",
    "convert": ".conversion",
    "demo": ".demonstration",
    "evaluate": ".testing",
    "train": ".training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ..compat.imports import importing_the_stack

    with importing_the_stack():
        return getattr(import_module(_MODULES[name], __name__), name)
