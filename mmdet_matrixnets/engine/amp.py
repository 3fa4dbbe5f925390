"""Mixed precision on the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmdet.registry import OPTIM_WRAPPERS
from mmengine.device import get_device
from mmengine.logging import print_log
from mmengine.optim import OptimWrapper
from torch import nn

from ..compat.precision import has_fast_amp


@OPTIM_WRAPPERS.register_module()
class CpuAmpOptimWrapper(OptimWrapper):
    """Run the forward pass under bfloat16 autocast, which has fp32's range and needs no scaling."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast("cpu", torch.bfloat16):
            yield


def allows_amp() -> bool:
    """Whether mixed precision pays on this run's device. If not, the log says so."""
    if not (is_fast := has_fast_amp(get_device())):
        print_log("This CPU has no bfloat16 instructions, so --amp runs in fp32.", "current")
    return is_fast


def adapt_loop(loop: Any) -> Any:
    """Turn off mixed precision in a validation or test loop's config, where it is slow."""
    return {**loop, "fp16": allows_amp()} if isinstance(loop, dict) and loop.get("fp16") else loop


def adapt_to_cpu(optim_wrapper: dict) -> dict:
    """Replace the config of MMEngine's ``AmpOptimWrapper``, which needs a GPU."""
    if optim_wrapper.get("type") != "AmpOptimWrapper":
        return optim_wrapper
    kept = {k: v for k, v in optim_wrapper.items() if k not in ("loss_scale", "dtype")}
    return kept | {"type": "CpuAmpOptimWrapper" if allows_amp() else "OptimWrapper"}
