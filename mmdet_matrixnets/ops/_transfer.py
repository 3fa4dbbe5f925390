"""Runs the CPU's kernels for tensors on any device."""

from typing import Any

import torch
from torch import Tensor


def through_cpu(name: str, *args: Any) -> Any:
    """Runs a compiled op on CPU copies of its arguments.

    An op that returns nothing fills its last argument, a tensor or a list of them.
    """
    device = next(arg.device for arg in args if isinstance(arg, Tensor))
    copies = _move(args, torch.device("cpu"))
    result = getattr(torch.ops.matrixnets, name)(*copies)
    if result is None:
        filled = (args[-1], copies[-1]) if isinstance(args[-1], list) else (args[-1:], copies[-1:])
        for target, source in zip(*filled, strict=True):
            target.copy_(source)
    return _move(result, device)


def _move(value: Any, device: torch.device) -> Any:
    if isinstance(value, (list, tuple)):
        return type(value)(_move(item, device) for item in value)
    return value.to(device, copy=True) if isinstance(value, Tensor) else value
