"""Keep the memory of one CPU step for the next."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def reuse_freed_memory() -> None:
    """Stop glibc from handing each step's tensors back to the kernel, up to 1 GiB of them.

    PyTorch caches GPU memory but not the CPU's, so every step would fault its pages in anew.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # The most that every glibc accepts.
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
