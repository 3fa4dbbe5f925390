"""Matrix products at the speed of a convolution. The gap was measured with torch 2.14."""

import torch
from torch import Tensor

_ONEDNN_IS_FASTER = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)


def suits_onednn(a: Tensor, b: Tensor) -> bool:
    """Whether oneDNN can multiply these, and is faster at it."""
    plain = not torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu") and a.numel() > 0
    return _ONEDNN_IS_FASTER and plain and a.is_cpu and a.dtype == b.dtype == torch.float32


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Return ``a @ b`` for two matrices, or two stacks of them.

    On a CPU, PyTorch gives fp32 products to MKL, which on AMD's with AVX-512 takes twice as long as
    oneDNN. The latter's operator has no gradient, no autocast and no empty matrices.
    """
    if not suits_onednn(a, b):
        return a @ b
    if a.ndim == 3:
        return torch.stack([matmul(*pair) for pair in zip(a, b, strict=True)])
    return torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")
