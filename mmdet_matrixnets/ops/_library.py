"""Loads the compiled kernels, and serves the devices that have none."""

import functools
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from . import _torchvision
from ._transfer import through_cpu

FOLDER = Path(__file__).parent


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


def without_kernel(name: str, *args: Any) -> Any:
    """Serves an op on a device for which it was not compiled."""
    device = next(arg.device for arg in args if isinstance(arg, Tensor))
    _warn_once(device.type)
    if device.type == "cuda" and name != "soft_nms":
        return getattr(_torchvision, name)(*args)
    return through_cpu(name, *args)


# The dispatcher turns to this key for any device that has no kernel of its own.
_ANY_DEVICE = "CompositeExplicitAutograd"
for _name in ("soft_nms", "roi_align_forward_into", "roi_align_backward_into"):
    torch.library.impl(
        f"matrixnets::{_name}", _ANY_DEVICE, functools.partial(without_kernel, _name)
    )
