"""From a trained detector to a checked ONNX file."""

import contextlib
import copy
import json
import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
import torch
from google.protobuf.message import DecodeError
from onnxruntime import InferenceSession

from ..config import nested_dicts
from ..datasets.images import check_size, read_image
from ..datasets.scenes import draw_scene
from ..datasets.transforms import CenterOnCanvas
from ..errors import InputError
from ..files import replacing
from .graph import DetectionGraph
from .onnx_ops import trace
from .preprocessing import Preprocessing
from .self_check import Agreement, compare

if TYPE_CHECKING:
    from ..apis import Detector

_PRODUCER = "mmdet-matrixnets"
_FEW_DETECTIONS = 5


class Report(NamedTuple):
    """What the graph takes, and how it compared with PyTorch."""

    preprocessing: Preprocessing
    agreement: Agreement


def export_onnx(
    detector: "Detector",
    path: str | Path,
    size: Sequence[int] | None = None,
    check_images: Sequence[str | Path] = (),
    score_thr: float | None = None,
) -> Report:
    """Write a detector as standard ONNX operators, unless ONNX Runtime disagrees with PyTorch.

    Args:
        size: The (height, width) of the graph's input, which is rounded up as the model pads.
            By default, the least that held every validation image.
        check_images: Files to compare the two on, beside generated scenes.
        score_thr: The least score that the graph returns; by default, the detector's.
    """
    if size is not None:
        check_size("the input", *size[::-1])
    _require_own(Path(path))
    network, model = detector.network, copy.deepcopy(detector.model).cpu()
    multiple = model.data_preprocessor.pad_size_divisor
    prepare = Preprocessing.of(network.prepare.steps, size or network.input_size, multiple)
    scaling = prepare.scaling
    canvas = CenterOnCanvas(scaling.max_sides[0], *scaling.canvas) if scaling.canvas else None
    score_thr = detector.score_thr if score_thr is None else score_thr
    graph = DetectionGraph(model, canvas, score_thr or 0.0)
    feeds = [
        *_scenes(prepare),
        *(prepare(read_image(file, detector.pixel_range)) for file in check_images),
    ]
    metadata = {
        "classes": detector.classes,
        "category_ids": detector.category_ids,
        "score_thr": score_thr,
        "pixel_range": detector.pixel_range,
        "channels": "BGR",
        "preprocessing": prepare.to_metadata(),
    }
    with replacing(Path(path)) as partial:
        partial.write_bytes(_convert(graph, feeds[0], metadata))
        agreement = compare(graph, _session(partial.read_bytes()), feeds)
        if agreement.detections < _FEW_DETECTIONS:
            # So few say little about the graph, so compare those that score less too.
            graph.score_thr = 0.0
            for cfg in nested_dicts([getattr(part, "test_cfg", None) for part in model.modules()]):
                if "score_thr" in cfg:
                    cfg["score_thr"] = 0
            agreement = compare(graph, _session(_convert(graph, feeds[0], {})), feeds)
        if not agreement.is_close:
            raise InputError(
                f"{path} was not written, as ONNX Runtime disagrees with PyTorch: {agreement}. "
                "One cause is a part that sees the padding around a picture, as attention does."
            )
    return Report(prepare, agreement)


def _require_own(path: Path) -> None:
    """Refuse to replace anything but an earlier export."""
    if not os.path.lexists(path):
        return
    with contextlib.suppress(OSError, DecodeError):
        if onnx.load(path, "protobuf", load_external_data=False).producer_name == _PRODUCER:
            return
    raise InputError(
        f"{path} would be overwritten, but matrixnets did not write it. Move it, or choose "
        "another name."
    )


def _scenes(prepare: Preprocessing) -> list[dict[str, np.ndarray]]:
    """Inputs for a picture that fills the graph's, and for one that leaves some of it free."""
    rng, (height, width) = np.random.default_rng(0), prepare.max_size
    large, small = (draw_scene(rng, side)[0] for side in (max(height, width, 64), 160))
    return [prepare(large[:height, :width]), prepare(small[:117])]


def _convert(graph: DetectionGraph, feed: dict[str, np.ndarray], metadata: dict) -> bytes:
    inputs = {name: torch.from_numpy(value) for name, value in feed.items()}
    with torch.no_grad():
        graph.eval()(**inputs)  # This fills the caches of grids and ranges, which tracing cannot.
    model = trace(graph, inputs, graph.output_names)
    model.producer_name, model.producer_version = _PRODUCER, version(_PRODUCER)
    model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    # The tracer notes each node's source lines, with the paths of the machine that it ran on.
    for node in model.graph.all_nodes():
        node.metadata_props.clear()
    return ir.to_proto(model).SerializeToString()


def _session(content: bytes) -> InferenceSession:
    return InferenceSession(content, providers=["CPUExecutionProvider"])
