"""From a trained detector to a checked ONNX file."""

import copy
import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
import torch
from onnxruntime import InferenceSession

from .. import __version__
from ..apis import Detector
from ..config import nested_dicts
from ..datasets.images import check_size, read_image
from ..datasets.scenes import draw_scene
from ..errors import InputError
from ..files import replacing
from .graph import DetectionGraph
from .onnx_ops import trace
from .preprocessing import Preprocessing
from .self_check import Agreement, compare


class Report(NamedTuple):
    """The graph's (height, width), and how it compared with PyTorch."""

    size: tuple[int, int]
    agreement: Agreement


def export_onnx(
    detector: Detector,
    path: str | Path,
    size: Sequence[int] | None = None,
    check_images: Sequence[str | Path] = (),
) -> Report:
    """Write a detector as standard ONNX operators, unless ONNX Runtime disagrees with PyTorch.

    Args:
        size: The (height, width) of the graph's input, which is rounded up as the model pads.
            By default, the least that held every validation image.
        check_images: Files to compare the two on, beside generated scenes.
    """
    if size is not None:
        check_size("the input", *size[::-1])
    model = copy.deepcopy(detector.model).cpu()
    multiple = getattr(model.data_preprocessor, "pad_size_divisor", 1)
    prepare = Preprocessing.of(detector.pipeline.transforms, size or detector.input_size, multiple)
    feeds = [prepare(picture) for picture in (*_scenes(prepare), *map(read_image, check_images))]
    metadata = {
        "classes": detector.classes,
        "category_ids": detector.category_ids,
        "channels": "BGR",
        "preprocessing": asdict(prepare),
    }
    with replacing(Path(path)) as partial:
        graph = _convert(model, prepare, feeds[0])
        graph.producer_name, graph.producer_version = "mmdet-matrixnets", __version__
        graph.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
        partial.write_bytes(_serialize(graph))
        agreement = compare(model, _session(partial.read_bytes()), feeds)
        if not agreement.detections:
            # Two empty results say nothing about the weights, so compare what scores less.
            for cfg in nested_dicts([getattr(part, "test_cfg", None) for part in model.modules()]):
                if "score_thr" in cfg:
                    cfg["score_thr"] = 0
            session = _session(_serialize(_convert(model, prepare, feeds[0])))
            agreement = compare(model, session, feeds)
        if not agreement.is_close:
            raise InputError(
                f"{path} was not written, as ONNX Runtime disagrees with PyTorch: {agreement}"
            )
    return Report((prepare.height, prepare.width), agreement)


def _scenes(prepare: Preprocessing) -> list[np.ndarray]:
    """One picture that fills the input, and one that has to be padded."""
    rng = np.random.default_rng(0)
    large, small = (
        draw_scene(rng, side)[0] for side in (max(prepare.height, prepare.width, 64), 160)
    )
    return [large[: prepare.height, : prepare.width], small[:117]]


def _convert(model: Any, prepare: Preprocessing, feed: dict[str, np.ndarray]) -> ir.Model:
    graph = DetectionGraph(model, is_padded=not prepare.centered).eval()
    inputs = {name: torch.from_numpy(value) for name, value in feed.items()}
    with torch.no_grad():
        graph(**inputs)  # This fills the caches of grids and ranges, which tracing could not.
    return trace(graph, inputs, graph.output_names)


def _serialize(model: ir.Model) -> bytes:
    # The tracer notes each node's source lines, with the paths of the machine that it ran on.
    for node in model.graph.all_nodes():
        node.metadata_props.clear()
    return ir.to_proto(model).SerializeToString()


def _session(content: bytes) -> InferenceSession:
    return InferenceSession(content, providers=["CPUExecutionProvider"])
