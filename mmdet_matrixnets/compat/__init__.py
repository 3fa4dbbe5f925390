"""All that works around PyTorch, MMEngine, MMCV and MMDetection.

Each module gives its reason, and the releases that need it. Nothing else in the package replaces a
module, an object's class or a setting of the process.
"""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    # Reading a config needs this package too, and must not wait for PyTorch.
    if name == "guard_model":
        return import_module(".guards", __name__).guard_model
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
