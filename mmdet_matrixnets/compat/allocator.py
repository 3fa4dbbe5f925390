"""Keep the memory of one CPU step for the next.

No release of PyTorch caches the CPU's memory as it does the GPU's, so every step would fault its
pages in anew.
"""

import ctypes
import platform
import weakref

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_BLOCK = 32 << 20  # The most that every glibc accepts.
_KEPT = 1 << 30
_owners: set[int] = set()


def reuse_freed_memory(owner: object = None) -> None:
    """Stop glibc from handing each step's tensors back to the kernel, up to 1 GiB of them.

    That lasts as long as ``owner`` lives or, without one, until :func:`release_freed_memory`.
    """
    _keep_up_to(_KEPT)
    if owner is not None:
        _owners.add(id(owner))
        weakref.finalize(owner, _leave, id(owner)).atexit = False


def release_freed_memory() -> None:
    """Hand back what is free. Unless an owner lives, also go back to glibc's usual thresholds.

    Those are the ones that it reaches by itself once it has freed large blocks.
    """
    if libc := _keep_up_to(_KEPT if _owners else 2 * _LARGEST_BLOCK):
        libc.malloc_trim(0)


def _leave(owner: int) -> None:
    _owners.discard(owner)
    release_freed_memory()


def _keep_up_to(size: int) -> ctypes.CDLL | None:
    if platform.libc_ver()[0] != "glibc":
        return None
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK)
    libc.mallopt(_M_TRIM_THRESHOLD, size)
    return libc
