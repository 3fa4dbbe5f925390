"""An exported file as a model that takes images. Nothing here imports PyTorch."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from google.protobuf.message import DecodeError

from ..compat.onnx_proto import ModelProto
from ..datasets.scaling import fixed_scaling
from ..errors import InputError
from .batching import batches_by_shape
from .graph_inputs import Preprocessing, as_batch
from .runtimes import open_session
from .selection import Selection

PRODUCER = "mmdet-matrixnets"
# The name of the graph's constant that holds its least score.
THRESHOLD = "score_thr"


def read_export(path: str | Path) -> ModelProto:
    """Load a file that ``export`` wrote, and refuse any other."""
    try:
        model = ModelProto.FromString(Path(path).read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        raise InputError(f"{path} is damaged, or is not an ONNX file") from None
    if model.producer_name != PRODUCER:
        raise InputError(f"{path} was not written by `matrixnets export`")
    return model


class Description:
    """What a graph says of itself. :class:`Detector` describes the other attributes.

    Attributes:
        batch: How many pictures the graph takes, or None if it takes one without a batch's axis.
    """

    def __init__(self, graph: ModelProto) -> None:
        try:
            meta = {entry.key: json.loads(entry.value) for entry in graph.metadata_props}
            self.classes, self.category_ids = tuple(meta["classes"]), tuple(meta["category_ids"])
            self.prepare = Preprocessing.from_metadata(meta["preprocessing"])
        except (ValueError, KeyError) as error:
            raise InputError(f"the file's metadata is damaged ({error}); export it again") from None
        self.score_thr, self.pixel_range = meta.get("score_thr"), meta.get("pixel_range")
        self.batch: int | None = meta.get("batch")
        self.has_masks = any(output.name == "masks" for output in graph.graph.output)


class ExportedNetwork(Description):
    """Runs a graph by its metadata alone, at any threshold."""

    model, device = None, "cpu"

    def __init__(
        self,
        graph: ModelProto,
        runtime: str | None = None,
        amp: bool = False,
        scale: float | None = None,
    ) -> None:
        super().__init__(graph)
        if scale is not None:
            if self.prepare.scaling.canvas:
                raise InputError("--scale needs a graph with a plain resize, and not a canvas")
            self.prepare = self.prepare._replace(scaling=fixed_scaling(scale))
        content, self._takes_threshold = _with_threshold_as_input(graph)
        self._run = open_session(content, runtime, amp)

    def __call__(self, images: Sequence[np.ndarray], selection: Selection) -> list[tuple]:
        """Return the boxes, scores, labels and masks, or None, of each array of BGR bytes."""
        if selection.iou is not None:
            raise InputError("an exported graph's IoU is fixed; set it in `export --config`")
        return self.run([self.prepare(image) for image in images], selection.score_thr)

    def run(self, feeds: Sequence[dict], score_thr: float = 0.0) -> list[tuple]:
        """Do the same for pictures that ``prepare`` has made into inputs."""
        results: list[tuple] = [()] * len(feeds)
        threshold = {THRESHOLD: np.array(score_thr, np.float32)} if self._takes_threshold else {}
        shapes = [feed["image"].shape for feed in feeds]
        for rows in batches_by_shape(shapes, lambda _: self.batch or 1):
            outputs = self._run(as_batch([feeds[row] for row in rows], self.batch) | threshold)
            each = zip(*outputs, strict=True) if self.batch else [outputs]
            for row, (*fields, count) in zip(rows, each, strict=False):
                results[row] = (*(field[:count] for field in fields), None)[:4]
        return results


def _with_threshold_as_input(model: ModelProto) -> tuple[bytes, bool]:
    """Return the graph's bytes, and whether it had a threshold to make an input of."""
    copy = ModelProto()
    copy.CopyFrom(model)
    found = [tensor for tensor in copy.graph.initializer if tensor.name == THRESHOLD]
    for tensor in found:
        scalar = {"elem_type": tensor.data_type, "shape": {}}
        copy.graph.input.add(name=THRESHOLD, type={"tensor_type": scalar})
        copy.graph.initializer.remove(tensor)
    return copy.SerializeToString(), bool(found)
