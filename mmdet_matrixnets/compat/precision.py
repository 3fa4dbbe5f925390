"""Whether mixed precision pays. Up to release 2.14, PyTorch has no public way to ask."""

import torch


def cpu_has_bf16() -> bool:
    """Whether the CPU computes in bfloat16 itself. Emulating it is slower than fp32, by far."""
    if not torch.backends.mkldnn.is_available():
        return False
    # oneDNN also says yes to AVX-512 without the bf16 instructions, which it emulates.
    x86 = torch.cpu._is_avx2_supported()
    native = not x86 or torch.cpu._is_avx512_bf16_supported()
    return native and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def has_fast_amp(device: torch.device | str) -> bool:
    return torch.device(device).type != "cpu" or cpu_has_bf16()
