"""Undo what a runner does to its process.

Every release of MMEngine assumes one run per process. It seeds the global generators, changes
settings of OpenCV, multiprocessing and PyTorch, and keeps its logger, message hub and visualiser
for good, where a second run would find them by name.
"""

import multiprocessing
import random
import resource
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.logging import MMLogger
from mmengine.utils import ManagerMixin
from tqdm import tqdm

from .allocator import release_freed_memory


@contextmanager
def preserving_process_state() -> Iterator[None]:
    """Give the block a clean MMEngine, and put back afterwards all that a runner changes."""
    with ExitStack() as stack:
        stack.callback(release_freed_memory)
        stack.enter_context(warnings.catch_warnings())
        gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
        stack.enter_context(torch.random.fork_rng(gpus))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        np.random.seed()  # MMEngine draws the seed of an unseeded run from this generator.
        stack.callback(cv2.setNumThreads, cv2.getNumThreads())
        start_method = multiprocessing.get_start_method(allow_none=True)
        stack.callback(multiprocessing.set_start_method, start_method, force=True)
        # MMEngine sets its own method in any case, and warns unless that one is set already.
        multiprocessing.set_start_method("fork", force=True)
        open_files = resource.RLIMIT_NOFILE
        stack.callback(resource.setrlimit, open_files, resource.getrlimit(open_files))
        stack.callback(_set_deterministic, torch.are_deterministic_algorithms_enabled())
        stack.callback(torch.set_autocast_dtype, "cuda", torch.get_autocast_dtype("cuda"))
        cudnn = torch.backends.cudnn
        for owner, name in (
            (cudnn, "benchmark"),
            (cudnn, "deterministic"),
            (tqdm, "monitor_interval"),
        ):
            stack.callback(setattr, owner, name, getattr(owner, name))
        tqdm.monitor_interval = 0  # Any bar, such as a download's, would start a lasting thread.
        earlier = {kind: dict(kind._instance_dict) for kind in _subclasses(ManagerMixin)}
        stack.callback(_restore_instances, earlier)
        for kind in earlier:
            kind._instance_dict.clear()
        yield


def stop_workers(loop: Any) -> None:
    """End the workers of a loop's loader. PyTorch leaves that to the garbage collector."""
    endless = getattr(loop, "dataloader_iterator", None)
    running = getattr(getattr(endless, "batches", endless), "_iterator", None)
    for iterator in (loop.dataloader._iterator, running):
        if hasattr(iterator, "_shutdown_workers"):
            iterator._shutdown_workers()  # type: ignore[union-attr]
    loop.dataloader._iterator = None


def _set_deterministic(enabled: bool) -> None:
    # The setter imports PyTorch's compiler, which takes a second.
    if enabled != torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(enabled)


def _restore_instances(earlier: dict) -> None:
    for logger in MMLogger._instance_dict.values():
        for handler in logger.handlers:
            handler.close()
    for kind in _subclasses(ManagerMixin):
        kind._instance_dict.clear()
        kind._instance_dict.update(earlier.get(kind, {}))


def _subclasses(kind: Any) -> list:
    return [kind, *(each for child in kind.__subclasses__() for each in _subclasses(child))]
