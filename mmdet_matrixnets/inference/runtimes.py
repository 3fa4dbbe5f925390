"""An ONNX graph as a function of arrays, in ONNX Runtime or OpenVINO."""

import os
import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from ..compat.onnx_proto import ModelProto
from ..compat.telemetry import import_onnxruntime, import_openvino
from ..errors import InputError
from ..files import is_onnx

type Session = Callable[[dict[str, np.ndarray]], list[np.ndarray]]


def check_runtime(runtime: str | None, source: str | Path) -> None:
    if runtime not in (None, "onnxruntime", "openvino"):
        raise InputError(f"the runtime must be onnxruntime or openvino, not {runtime!r}")
    if runtime and not is_onnx(source):
        raise InputError("--runtime needs an exported .onnx file; a checkpoint runs in PyTorch")


def open_session(content: bytes, runtime: str | None = None, amp: bool = False) -> Session:
    """Compile a graph for the CPU. It takes ``OMP_NUM_THREADS`` threads, as PyTorch does.

    A graph runs faster if its sizes are known. So it is compiled for those of the first input, as a
    camera keeps them, and once more for all others when one comes.

    Args:
        amp: Let OpenVINO use bfloat16, where the CPU has it.
    """
    stated = os.environ.get("OMP_NUM_THREADS", "")
    threads = int(stated) if stated.isdecimal() else 0
    if runtime == "openvino":
        compile_ = partial(_in_openvino, import_openvino(), threads, amp)
    elif amp:
        raise InputError("ONNX Runtime has no mixed precision on a CPU; --runtime openvino has")
    else:
        compile_ = partial(_in_onnxruntime, import_onnxruntime(), threads)
    first: dict[str, tuple[int, ...]] = {}
    lock = threading.Lock()

    @cache
    def session(is_first: bool) -> Session:
        return compile_(_with_shapes(content, first) if is_first else content)

    def run(feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        shapes = {name: value.shape for name, value in feed.items()}
        with lock:
            first.update(first or shapes)
            compiled = session(shapes == first)
        return compiled(feed)

    return run


def _with_shapes(content: bytes, shapes: dict[str, tuple[int, ...]]) -> bytes:
    model = ModelProto.FromString(content)
    for value in model.graph.input:
        for axis, length in zip(value.type.tensor_type.shape.dim, shapes[value.name], strict=True):
            axis.dim_value = axis.dim_value or length
    return model.SerializeToString()


def _in_onnxruntime(onnxruntime: Any, threads: int, content: bytes) -> Session:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Its threads would otherwise keep the cores busy between pictures.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    return partial(session.run, None)


def _in_openvino(openvino: Any, threads: int, amp: bool, content: bytes) -> Session:
    core, lock = openvino.Core(), threading.Lock()
    # Left to itself it chooses bfloat16, which moves scores and masks.
    precision = {} if amp else {"INFERENCE_PRECISION_HINT": "f32"}
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, **precision}
    request = core.compile_model(core.read_model(content), "CPU", settings).create_infer_request()

    def run(feed: dict[str, np.ndarray]) -> list[np.ndarray]:
        with lock:
            return list(request.infer(feed).values())

    return run
