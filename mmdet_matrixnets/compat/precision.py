"""Whether mixed precision pays, and in which type.

Up to release 2.14, PyTorch has no public way to ask a CPU.
"""

import functools
from importlib.util import find_spec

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


def amp_dtype(device: torch.device | str) -> torch.dtype:
    """The type of mixed precision: bfloat16, which has fp32's range, wherever it can be used."""
    device = torch.device(device)
    if device.type == "cuda":
        with torch.cuda.device(device):
            has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if has_bf16 and not _has_compiled_mmcv() else torch.float16
    return torch.bfloat16 if device.type == "cpu" else torch.float16


@functools.cache
def _has_compiled_mmcv() -> bool:
    """mmcv's own CUDA ops, such as its RoIAlign and focal loss, do not take bfloat16."""
    spec = find_spec("mmcv._ext")
    return spec is not None and spec.has_location
