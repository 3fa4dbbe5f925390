"""Keep the memory of one CPU step for the next.

No release of PyTorch caches the CPU's memory as it does the GPU's, so every step would fault its
pages in anew.
"""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_BLOCK = 32 << 20  # The most that every glibc accepts.


def reuse_freed_memory() -> None:
    """Stop glibc from handing each step's tensors back to the kernel, up to 1 GiB of them."""
    _keep_up_to(1 << 30)


def release_freed_memory() -> None:
    """Go back to the thresholds that glibc reaches by itself once it has freed large blocks."""
    if libc := _keep_up_to(2 * _LARGEST_BLOCK):
        libc.malloc_trim(0)


def _keep_up_to(size: int) -> ctypes.CDLL | None:
    if platform.libc_ver()[0] != "glibc":
        return None
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK)
    libc.mallopt(_M_TRIM_THRESHOLD, size)
    return libc
