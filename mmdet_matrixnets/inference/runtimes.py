"""An ONNX graph as a function of arrays, in ONNX Runtime or OpenVINO."""

import os
import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from ..compat.telemetry import import_onnxruntime, import_openvino
from ..errors import InputError
from ..files import is_onnx

Session = Callable[[dict[str, np.ndarray]], list[np.ndarray]]


def check_runtime(runtime: str | None, source: str | Path) -> None:
    if runtime not in (None, "onnxruntime", "openvino"):
        raise InputError(f"the runtime must be onnxruntime or openvino, not {runtime!r}")
    if runtime and not is_onnx(source):
        raise InputError("--runtime needs an exported .onnx file; a checkpoint runs in PyTorch")


def open_session(content: bytes, runtime: str | None = None, amp: bool = False) -> Session:
    """Compile a graph for the CPU. It takes ``OMP_NUM_THREADS`` threads, as PyTorch does.

    Args:
        amp: Let OpenVINO use bfloat16, where the CPU has it.
    """
    stated = os.environ.get("OMP_NUM_THREADS", "")
    threads = int(stated) if stated.isdecimal() else 0
    if runtime == "openvino":
        return _in_openvino(content, threads, amp)
    if amp:
        raise InputError("ONNX Runtime has no mixed precision on a CPU; --runtime openvino has")
    return _in_onnxruntime(content, threads)


def _in_onnxruntime(content: bytes, threads: int) -> Session:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Its threads would otherwise keep the cores busy between pictures.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return partial(session.run, None)


def _in_openvino(content: bytes, threads: int, amp: bool) -> Session:
    """Compile for the first input's shape, which runs faster, and later once for all others."""
    core, lock = import_openvino().Core(), threading.Lock()
    # Left to itself it chooses bfloat16, which moves scores and masks.
    precision = {} if amp else {"INFERENCE_PRECISION_HINT": "f32"}
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, **precision}
    first: dict[str, list[int]] = {}

    @cache
    def request(is_fixed: bool) -> Any:
        model = core.read_model(content)
        if is_fixed:
            model.reshape(first)
        return core.compile_model(model, "CPU", settings).create_infer_request()

    def run(feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        shapes = {name: list(value.shape) for name, value in feed.items()}
        with lock:
            first.update(first or shapes)
            return list(request(shapes == first).infer(feed).values())

    return run
