"""Norms that are given one value to take statistics of.

A last batch of one small image leaves maps of one cell. Up to release 2.14, PyTorch then raises
"Expected more than 1 value per channel", and MMEngine ends the run. Hooks serve here, rather than a
subclass, so that other packages' subclasses keep their own ``forward``.
"""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

# This attribute tells the hook after a call what the one before it did.
_MARK = "_lone_value_remedy"


def guard_lone_values(model: nn.Module) -> None:
    """Let each BatchNorm and GroupNorm take a single value. Other inputs give what they did.

    A BatchNorm uses its running statistics for that call, and leaves them as they are. A norm
    without any takes the value as its own mean, and so gives its bias.
    """
    for norm in model.modules():
        by_channel = isinstance(norm, nn.GroupNorm) and norm.num_groups == norm.num_channels
        is_guarded = _before in norm._forward_pre_hooks.values()
        if (by_channel or isinstance(norm, _BatchNorm)) and not is_guarded:
            norm.register_forward_pre_hook(_before)
            norm.register_forward_hook(_after, prepend=True, always_call=True)


def _before(norm: Any, inputs: tuple) -> tuple | None:
    if not inputs or inputs[0].numel() != inputs[0].shape[1] or _pools_processes(norm):
        return None
    if getattr(norm, "running_mean", None) is None:
        setattr(norm, _MARK, "doubled")
        return (torch.cat([inputs[0]] * 2), *inputs[1:])
    if norm.training:
        setattr(norm, _MARK, "paused")
        norm.training = False
    return None


def _after(norm: nn.Module, inputs: tuple, output: Tensor | None) -> Tensor | None:
    remedy = vars(norm).pop(_MARK, None)
    if remedy == "paused":
        norm.training = True
    return output[:1] if remedy == "doubled" and output is not None else None


def _pools_processes(norm: nn.Module) -> bool:
    """Such a norm has the other processes' values too, and they would wait for this one's."""
    if not (isinstance(norm, nn.SyncBatchNorm) and norm.training and dist.is_available()):
        return False
    return dist.is_initialized() and dist.get_world_size(norm.process_group) > 1
