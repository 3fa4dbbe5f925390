"""Give a module that MMDetection has built the behaviour of a subclass.

No release of MMDetection lets a config choose the class of a convolution or a stage inside its
models. Replacing such a module would also break the references that its parents keep to it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn


def recast(module: nn.Module, subclass: type[nn.Module]) -> None:
    """Change a module's class in place. The subclass must add no state of its own."""
    if not issubclass(subclass, type(module)):
        raise TypeError(f"{subclass.__name__} is not a subclass of {type(module).__name__}")
    module.__class__ = subclass


def recast_all(model: nn.Module, *subclasses: Any) -> None:
    """Give each module the first of these subclasses whose ``can_replace`` accepts it."""
    for subclass in subclasses:
        for module in filter(subclass.can_replace, model.modules()):
            recast(module, subclass)


@contextmanager
def undoing_recast(model: nn.Module, *subclasses: type[nn.Module]) -> Iterator[None]:
    """Within the block, the model's modules of these subclasses have their base class again."""
    kinds = {module: type(module) for module in model.modules() if type(module) in subclasses}
    for module, kind in kinds.items():
        module.__class__ = kind.__bases__[0]
    try:
        yield
    finally:
        for module, kind in kinds.items():
            recast(module, kind)
