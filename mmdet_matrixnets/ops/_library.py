"""Loads the compiled kernels, and serves the devices that have none."""

import functools
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .nms_loop import Rule, soft_nms_loop

FOLDER = Path(__file__).parent
# Each round of the loop is dozens of launches, and a proposal network asks for thousands.
_MAX_ROUNDS = 100


def _built(name: str) -> Path | None:
    return next(FOLDER.glob(f"{name}.*so"), None)


def _load_cpu() -> Path:
    """Loads the fastest build that PyTorch finds the processor fit for."""
    has_avx2 = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
    path = (_built("_cpu_avx2") if has_avx2 else None) or _built("_cpu")
    if path is None:
        raise ImportError(
            f"The compiled ops are missing from {FOLDER}. Build them by running "
            "`make setup` in the repository."
        )
    torch.ops.load_library(str(path))
    return path


def _load_cuda() -> Path | None:
    """Loads the CUDA library unless it may need a newer driver than PyTorch itself does."""
    newest = int(torch.version.cuda.split(".")[0]) if torch.version.cuda else 0
    for major in range(newest, 0, -1):
        if path := _built(f"_cuda{major}"):
            try:
                torch.ops.load_library(str(path))
            except OSError as error:
                warnings.warn(f"{error}: {error.__cause__}", stacklevel=1)
            else:
                return path
    return None


CPU_LIBRARY = _load_cpu()
CUDA_LIBRARY = _load_cuda()


@functools.cache
def _warn_once(device_type: str) -> None:
    message = (
        f"mmdet_matrixnets has no {device_type} kernels, so Soft-NMS and RoIAlign take other "
        "routes. The results are the same, but slower."
    )
    if device_type == "cuda" and torch.version.cuda:
        message += (
            f" To build the kernels, put the nvcc of CUDA {torch.version.cuda} on the PATH and "
            "reinstall the package; `pip install -v` shows any error from nvcc."
        )
    warnings.warn(message, stacklevel=2)


def _move(value: Any, device: torch.device) -> Any:
    if isinstance(value, (list, tuple)):
        return type(value)(_move(item, device) for item in value)
    return value.to(device, copy=True) if isinstance(value, Tensor) else value


def through_cpu(name: str, *args: Any) -> Any:
    """Runs a compiled op on CPU copies of its arguments.

    An op that returns nothing fills its last argument, a tensor or a list of them.
    """
    device = next(arg.device for arg in args if isinstance(arg, Tensor))
    _warn_once(device.type)
    copies = _move(args, torch.device("cpu"))
    result = getattr(torch.ops.matrixnets, name)(*copies)
    if result is None:
        filled = (args[-1], copies[-1]) if isinstance(args[-1], list) else (args[-1:], copies[-1:])
        for target, source in zip(*filled, strict=True):
            target.copy_(source)
    return _move(result, device)


def soft_nms_without_kernel(
    boxes: Tensor, scores: Tensor, labels: Tensor | None, weights: Tensor | None, *options: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """Loops on the device for a detector's few winners, and goes through the CPU for many."""
    rule = Rule(*options)
    if rule.rounds(scores.shape[-1]) > _MAX_ROUNDS:
        return through_cpu("soft_nms", boxes, scores, labels, weights, *rule)
    _warn_once(boxes.device.type)
    return soft_nms_loop(boxes, scores, labels, weights, rule)


# The dispatcher turns to this key for any device that has no kernel of its own.
_ANY_DEVICE = "CompositeExplicitAutograd"
torch.library.impl("matrixnets::soft_nms", _ANY_DEVICE, soft_nms_without_kernel)
for _name in ("roi_align_forward_into", "roi_align_backward_into"):
    torch.library.impl(f"matrixnets::{_name}", _ANY_DEVICE, functools.partial(through_cpu, _name))
