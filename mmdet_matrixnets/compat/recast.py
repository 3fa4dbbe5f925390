"""Give a module that MMDetection has built the behaviour of a subclass.

No release of MMDetection lets a config choose the class of a convolution or a stage inside its
models. Replacing such a module would also break the references that its parents keep to it.
"""

from torch import nn


def recast(module: nn.Module, subclass: type[nn.Module]) -> None:
    """Change a module's class in place. The subclass must add no state of its own."""
    if not issubclass(subclass, type(module)):
        raise TypeError(f"{subclass.__name__} is not a subclass of {type(module).__name__}")
    module.__class__ = subclass
