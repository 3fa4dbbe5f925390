"""Argument checks whose errors name the argument."""

import torch
from torch import Tensor

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def check_tensor(
    name: str,
    tensor: Tensor,
    shape: tuple[int | str, ...],
    dtypes: tuple[torch.dtype, ...],
    device: torch.device | None = None,
) -> None:
    """Raises unless ``tensor`` is as described. A string in ``shape`` stands for any size."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    sizes = tensor.shape
    fits = len(sizes) == len(shape)
    for size, wanted in zip(sizes, shape, strict=False):
        fits = fits and (isinstance(wanted, str) or size == wanted)
    if not fits:
        expected = ", ".join(map(str, shape))
        raise ValueError(f"{name} must have shape ({expected}), not {tuple(sizes)}")
    if tensor.dtype not in dtypes:
        raise TypeError(f"{name} must have a dtype among {dtypes}, not {tensor.dtype}")
    if device is not None and tensor.device != device:
        raise ValueError(f"{name} must be on {device} like the other tensors, not {tensor.device}")


def exact_dtype(*dtypes: torch.dtype) -> torch.dtype:
    """The dtype of coordinates and sums for such inputs, which is never half precision."""
    return torch.float64 if torch.float64 in dtypes else torch.float32


def as_constant(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """``tensor.detach().to(dtype)``, without the microseconds that those take to do nothing."""
    tensor = tensor.detach() if tensor.requires_grad else tensor
    return tensor if tensor.dtype == dtype else tensor.to(dtype)
