"""Copy a constant to a device once. Each copy from the host waits for the device."""

from functools import lru_cache

import torch
from torch import Tensor


def uploaded(constant: Tensor, device: torch.device) -> Tensor:
    """Return a read-only ``constant.to(device)``. The same tensor must be passed each time."""
    return constant if constant.device == device else _upload(constant, device)


@lru_cache(maxsize=512)
@torch.inference_mode(False)  # Training may be the next to use the result.
def _upload(constant: Tensor, device: torch.device) -> Tensor:
    return constant.to(device)
