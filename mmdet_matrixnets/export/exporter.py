"""From a trained detector to a checked ONNX file."""

import copy
import json
import os
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import onnx
import torch

from ..config import nested_dicts
from ..datasets.images import check_size, read_image
from ..datasets.scaling import Scaling
from ..datasets.scenes import draw_scene
from ..datasets.transforms import CenterOnCanvas
from ..errors import InputError
from ..files import replacing
from ..inference.exported import PRODUCER, THRESHOLD, ExportedNetwork, read_export
from ..inference.graph_inputs import MAX_GRAPH_PIXELS, Preprocessing, as_batch
from ..inference.network import Network
from ..inference.selection import check_fraction
from .any_size import free_the_size, prefers_any_size, takes_any_size
from .fill import Fill, split_fill
from .graph import DetectionGraph
from .quantization import Rounding, quantize
from .samples import training_and_validation
from .self_check import Agreement, compare
from .tracing import trace

if TYPE_CHECKING:
    from ..apis import Detector

_MAX_BATCH = 64
_FEW_DETECTIONS = 5
_INPUTS = ("image", "original", "size")


class Report(NamedTuple):
    """What the graph takes, and how it compared with PyTorch and, in 8 bits, with itself."""

    preprocessing: Preprocessing
    agreement: Agreement
    rounding: Rounding | None = None


def export_onnx(
    detector: "Detector",
    path: str | Path,
    size: Sequence[int] | None = None,
    check_images: Sequence[str | Path] = (),
    score_thr: float | None = None,
    *,
    any_size: bool = False,
    batch: int | None = None,
    int8: bool = False,
    data: str | Path | None = None,
) -> Report:
    """Write a detector as standard ONNX operators, unless ONNX Runtime disagrees with PyTorch.

    Args:
        size: The (height, width) of the graph's input, which is rounded up as the model pads.
            By default the graph of x-Aligned, or of a model with a fixed scale, takes any size, and
            others the least that held every validation image.
        check_images: Files to compare the two on, beside generated scenes.
        score_thr: The least score that the graph returns; by default, the detector's.
        any_size: Let the graph take any size, whatever the default is.
        batch: How many pictures the graph takes. Its inputs and outputs then have a first axis.
        int8: Compute the convolutions in 8 bits, as far as that costs at most one point of AP.
        data: The folder whose training images calibrate those, and whose validation images score
            them. By default it is the one that the checkpoint's run used.
    """
    network, path = detector.network, Path(path)
    if not isinstance(network, Network):
        raise InputError("this model is exported already; export takes its checkpoint")
    score_thr = detector.score_thr if score_thr is None else score_thr
    check_fraction("score_thr", score_thr or 0)
    if data is not None and not int8:
        raise InputError("--data is read only with --int8")
    _require_own(path)
    samples = training_and_validation(network.source, data) if int8 else None
    steps, fill = split_fill(network.prepare.steps)
    prepare = _plan_inputs(network, Preprocessing.of(steps), fill, size, any_size)
    _check_batch(batch, prepare)
    scaling, model = prepare.scaling, copy.deepcopy(network.model).cpu()
    canvas = CenterOnCanvas(scaling.max_sides[0], *scaling.canvas) if scaling.canvas else None
    graph = DetectionGraph(model, canvas, fill)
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
        "batch": batch,
        "preprocessing": prepare.to_metadata(),
    }
    with replacing(path) as partial:
        converted = _convert(graph, feeds[0], metadata)
        agreement = compare(graph, ExportedNetwork(converted), feeds)
        if agreement.detections < _FEW_DETECTIONS:
            # So few say little about the graph, so compare those that score less too.
            for cfg in nested_dicts([getattr(part, "test_cfg", None) for part in model.modules()]):
                if "score_thr" in cfg:
                    cfg["score_thr"] = 0
            agreement = compare(graph, ExportedNetwork(_convert(graph, feeds[0], metadata)), feeds)
        if not agreement.is_close:
            cause = (
                "sees the padding around a picture, as attention does"
                if prepare.input_size
                else "computes with the input's size in Python; --size gives the graph one size"
            )
            raise InputError(
                f"{path} was not written, as ONNX Runtime disagrees with PyTorch: {agreement}. "
                f"One cause is a part that {cause}."
            )
        rounding = None
        if samples:
            multiple = model.data_preprocessor.pad_size_divisor
            converted, rounding = quantize(converted, samples[0], samples[1], multiple)
        partial.write_bytes(converted.SerializeToString())
    return Report(prepare, agreement, rounding)


def _plan_inputs(
    network: Network,
    prepare: Preprocessing,
    fill: Fill | None,
    size: Sequence[int] | None,
    any_size: bool,
) -> Preprocessing:
    model, scaling = network.model, prepare.scaling
    can_be_free = takes_any_size(model) and not scaling.canvas
    if any_size and size is not None:
        raise InputError("pass --size or --any-size, but not both")
    if any_size and not can_be_free:
        raise InputError("a graph that decodes keypoints, or has a canvas, takes only one size")
    if size is not None:
        check_size("the input", *size[::-1])
    elif can_be_free and (any_size or prefers_any_size(model) or scaling.is_fixed):
        return prepare
    if fill and size and (np.array(size) < fill.size).any():
        raise InputError(
            f"this model pads each picture to a height of {fill.size[0]} and a width of "
            f"{fill.size[1]}, so --size must be at least that"
        )
    size = size or network.input_size
    if fill:
        size = np.maximum(size or 0, fill.size).tolist()
    return prepare.fixed(size, model.data_preprocessor.pad_size_divisor)


def _check_batch(batch: int | None, prepare: Preprocessing) -> None:
    if batch is not None and not (isinstance(batch, int) and 1 <= batch <= _MAX_BATCH):
        raise InputError(f"--batch must be from 1 to {_MAX_BATCH}, got {batch!r}")
    if (batch or 1) * np.prod(prepare.input_size or 0) > MAX_GRAPH_PIXELS:
        raise InputError(f"a batch may have {MAX_GRAPH_PIXELS // 10**6} megapixels; lower --batch")


def _require_own(path: Path) -> None:
    """Refuse to replace anything but an earlier export."""
    try:
        if os.path.lexists(path):
            read_export(path)
    except InputError:
        raise InputError(
            f"{path} would be overwritten, but matrixnets did not write it. Move it, or choose "
            "another name."
        ) from None


def _scenes(prepare: Preprocessing) -> list[dict[str, np.ndarray]]:
    """Inputs for a picture that fills the graph's, and for one that leaves some of it free."""
    rng = np.random.default_rng(0)
    if prepare.max_size:
        (height, width), small = prepare.max_size, draw_scene(rng, 160)[0]
        large = draw_scene(rng, max(height, width, 64))[0]
        return [prepare(large[:height, :width]), prepare(small[:117])]
    # The graph is traced on the first, and must be right at sizes that round in other ways.
    scene, unscaled = draw_scene(rng, 700)[0], prepare._replace(scaling=Scaling())
    return [unscaled(scene[:h, :w]) for h, w in ((150, 117), (200, 700), (33, 64))]


def _convert(graph: DetectionGraph, feed: dict[str, np.ndarray], metadata: dict) -> onnx.ModelProto:
    # At this threshold a loop of suppression ends after one round, which is enough to trace it.
    inputs = {THRESHOLD: torch.ones(())}
    feed, free_axes = as_batch([feed], metadata["batch"]), None
    inputs |= {name: torch.tensor(feed[name]) for name in _INPUTS if name in feed}
    if "size" in feed:
        with torch.no_grad():
            graph.eval()(**inputs)  # This fills the caches of grids, which are then constants.
    else:
        graph = copy.deepcopy(graph)
        free_the_size(graph)
        first = feed["image"].ndim - 3
        free_axes = {"image": {first: "height", first + 1: "width"}}
    model = trace(graph, inputs, graph.output_names, free_axes)
    threshold = np.array(metadata["score_thr"] or 0, np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(threshold, THRESHOLD))
    declared = {value.name: copy.deepcopy(value) for value in model.graph.input}
    del model.graph.input[:]
    model.graph.input.extend(declared[name] for name in feed)
    model.producer_name, model.producer_version = PRODUCER, version(PRODUCER)
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return model
