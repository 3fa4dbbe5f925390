"""Mixed precision, in the type that suits the device."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmdet.registry import OPTIM_WRAPPERS
from mmengine.device import get_device
from mmengine.logging import print_log
from mmengine.optim import OptimWrapper
from torch import nn

from ..compat.precision import amp_dtype, has_fast_amp


@OPTIM_WRAPPERS.register_module()
class Bf16OptimWrapper(OptimWrapper):
    """Run the forward pass under bfloat16 autocast, which has fp32's range and needs no scaling."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        device = next(model.parameters()).device
        with super().optim_context(model), torch.autocast(device.type, torch.bfloat16):
            yield


def allows_amp(device: str) -> bool:
    """Whether mixed precision pays on a device. If not, the log says so."""
    if not (is_fast := has_fast_amp(device)):
        print_log("This CPU has no bfloat16 instructions, so --amp runs in fp32.", "current")
    return is_fast


def adapt_loop(loop: Any) -> Any:
    """Turn off mixed precision in a validation or test loop's config, where it is slow."""
    if isinstance(loop, dict) and loop.get("fp16"):
        return {**loop, "fp16": allows_amp(get_device())}
    return loop


def adapt_wrapper(optim_wrapper: dict, device: str) -> dict:
    """Keep MMEngine's ``AmpOptimWrapper``, which needs a GPU and scales the loss, only for fp16.

    On a GPU, a ``dtype`` in the config has the last word.
    """
    if optim_wrapper.get("type") != "AmpOptimWrapper":
        return optim_wrapper
    if device != "cpu" and (optim_wrapper.get("dtype") or amp_dtype(device) != torch.bfloat16):
        return optim_wrapper
    kept = {k: v for k, v in optim_wrapper.items() if k not in ("loss_scale", "dtype")}
    return kept | {"type": "Bf16OptimWrapper" if allows_amp(device) else "OptimWrapper"}
