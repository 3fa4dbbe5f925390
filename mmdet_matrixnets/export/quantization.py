"""A graph's convolutions in 8 bits, by ONNX Runtime's quantiser."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import onnx

from ..compat.telemetry import import_onnxruntime
from ..datasets.images import read_image
from ..errors import InputError
from ..inference.exported import Description, ExportedNetwork
from ..inference.graph_inputs import as_batch
from ..results import Detections
from ..results.origin import Origin
from .samples import Samples
from .stem import with_wide_stem

MAX_LOSS = 1.0
_CALIBRATION_IMAGES, _SCORED_IMAGES = 64, 300
# The shares of the first convolutions that stay in fp32, in the order in which they are tried.
_SPARED = (0, 0.05, 0.15, 0.4)
# The operators that have integer forms, and how many of their inputs are maps.
_OPERANDS = {"Add": 2, "Mul": 2, "Concat": sys.maxsize} | dict.fromkeys(
    ["Relu", "Sigmoid", "Resize", "MaxPool", "Transpose", "Reshape", "Split"], 1
)


class Rounding(NamedTuple):
    """What 8 bits cost. ``before`` and ``after`` hold the AP of "bbox", and perhaps of "segm"."""

    before: dict[str, float]
    after: dict[str, float]
    images: int
    spared: int

    @property
    def loss(self) -> float:
        return max(value - self.after.get(kind, 0) for kind, value in self.before.items())

    def __str__(self) -> str:
        names = {"bbox": "Box", "segm": "Mask"}
        lines = [
            f"{names[kind]} AP on {self.images} validation images: {value:.2f} in fp32, "
            f"{self.after.get(kind, 0):.2f} in int8."
            for kind, value in self.before.items()
        ]
        if self.spared:
            lines.append(f"The first {self.spared} convolutions stay in fp32.")
        return "\n".join(lines)


def quantize(
    model: onnx.ModelProto, training: Samples, validation: Samples, multiple: int = 1
) -> tuple[onnx.ModelProto, Rounding]:
    """Return the graph with the most convolutions in 8 bits that loses at most ``MAX_LOSS``.

    Args:
        multiple: What the graph pads its input to a multiple of.
    """
    graph, validation = Description(model), validation.at_most(_SCORED_IMAGES)
    before = _score(model, validation)
    convs = sum(node.op_type == "Conv" for node in model.graph.node)
    for spared in dict.fromkeys(round(share * convs) for share in _SPARED):
        paths = training.at_most(_CALIBRATION_IMAGES).paths
        pictures = (read_image(path, graph.pixel_range) for path in paths)
        feeds = (as_batch([graph.prepare(picture)], graph.batch) for picture in pictures)
        source = model if spared or multiple % 4 else with_wide_stem(model)
        result = in_8_bits(source, feeds, spared)
        rounding = Rounding(before, _score(result, validation), len(validation.paths), spared)
        if rounding.loss <= MAX_LOSS:
            return result, rounding
    raise InputError(
        f"this model loses more than {MAX_LOSS:g} AP in 8 bits, so no file was written. Export it "
        f"without --int8.\n{rounding}"
    )


def _score(model: onnx.ModelProto, samples: Samples) -> dict[str, float]:
    network = ExportedNetwork(model)

    def detect(path: Path) -> Detections:
        picture = read_image(path, network.pixel_range)
        ((boxes, scores, labels, masks),) = network.run([network.prepare(picture)])
        names = network.classes, network.category_ids
        return Detections.of_arrays(boxes, scores, labels, masks, *names, Origin(picture.shape[:2]))

    return samples.average_precision(detect)


def in_8_bits(model: onnx.ModelProto, feeds: Iterable[dict], skipped: int = 0) -> onnx.ModelProto:
    """Return a copy with standard QuantizeLinear and DequantizeLinear nodes.

    Args:
        feeds: The inputs from which each tensor's range is taken.
        skipped: How many of the first convolutions stay as they are.
    """
    import_onnxruntime()
    tool, inputs = import_module("onnxruntime.quantization"), iter(feeds)
    nodes = _network_nodes(model.graph, skipped)
    # The quantiser also takes the ranges of decoding, which are infinite, and does not use them.
    with TemporaryDirectory() as folder, _quietly(), np.errstate(invalid="ignore"):
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        tool.quantize_static(
            source,
            target,
            SimpleNamespace(get_next=lambda: next(inputs, None)),
            op_types_to_quantize=sorted({node.op_type for node in nodes}),
            nodes_to_quantize=[node.name for node in nodes],
            per_channel=True,
            activation_type=tool.QuantType.QUInt8,
        )
        result = onnx.load(target)
    result.producer_name, result.producer_version = model.producer_name, model.producer_version
    onnx.helper.set_model_props(result, {entry.key: entry.value for entry in model.metadata_props})
    del result.opset_import[:]
    result.opset_import.extend(model.opset_import)
    return result


def _network_nodes(graph: onnx.GraphProto, skipped: int) -> list[onnx.NodeProto]:
    """Return the convolutions, and the activations, sums and resizes that lie between them.

    Decoding stays exact, and so does each convolution whose scores or distances it reads.
    """
    hidden = _hidden_tensors(graph, before_silu=True)
    convs = [node for node in graph.node if node.op_type == "Conv"][skipped:]
    chosen = {node.output[0] for node in convs if node.output[0] in hidden}
    feeding = _hidden_tensors(graph, before_silu=False)
    for node in graph.node:
        count = _OPERANDS.get(node.op_type)
        if count and chosen.issuperset(node.input[:count]) and feeding.intersection(node.output):
            chosen.update(node.output)
    return [node for node in graph.node if node.output[0] in chosen]


def _hidden_tensors(graph: onnx.GraphProto, before_silu: bool) -> set[str]:
    """Name the tensors that lead to a convolution or perhaps a SiLU, with no top-k between."""
    hidden: set[str] = set()
    gated = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Sigmoid"}
    for node in reversed(graph.node):
        is_silu = node.op_type == "Mul" and gated.get(node.input[1]) == node.input[0]
        passes = node.op_type not in ("TopK", "Shape") and not hidden.isdisjoint(node.output)
        if node.op_type == "Conv" or (before_silu and is_silu) or passes:
            hidden.update(node.input[:1] if node.op_type == "RoiAlign" else node.input)
    return hidden


@contextmanager
def _quietly() -> Iterator[None]:
    """The quantiser writes advice to the root logger, which would give that a handler for good."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
