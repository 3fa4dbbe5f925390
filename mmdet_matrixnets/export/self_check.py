"""Comparing an exported graph with the model's usual route in PyTorch."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from onnxruntime import InferenceSession

from ..datasets.transforms import CenterOnCanvas
from .graph import DetectionGraph, mask_of_class

# Two detections of one class are the same within these.
_BOX_TOLERANCE, _SCORE_TOLERANCE = 0.5, 2e-3
_MASK_TOLERANCE = 0.1


@dataclass
class Agreement:
    """How ONNX Runtime's detections compare with PyTorch's, over some pictures.

    Attributes:
        detections: How many PyTorch gave, or ONNX Runtime if it gave more.
        matched: How many of them both gave. Rounding may swap near-equal scores, and so lose a few.
        box, score: The largest differences among those; ``box`` is in pixels.
        mask: The same for their masks' probabilities, or None without masks.
    """

    detections: int = 0
    matched: int = 0
    box: float = 0
    score: float = 0
    mask: float | None = None

    @property
    def is_close(self) -> bool:
        return self.matched >= 0.85 * self.detections and (self.mask or 0) < _MASK_TOLERANCE

    def __str__(self) -> str:
        if not self.detections:
            return "neither finds anything, so nothing was compared; --check takes your own images"
        masks = "" if self.mask is None else f", masks by {self.mask:.1e}"
        return (
            f"{self.matched} of {self.detections} detections are the same. Their boxes differ by "
            f"at most {self.box:.1e} pixels, scores by {self.score:.1e}{masks}"
        )


def compare(graph: DetectionGraph, session: InferenceSession, feeds: Iterable[dict]) -> Agreement:
    """Run both on each of a graph's inputs."""
    result = Agreement()
    for feed in feeds:
        expected = _predict(graph, **feed)
        boxes, scores, labels, *masks, count = map(torch.tensor, session.run(None, feed))
        box_gaps = (expected.bboxes[:, None] - boxes).abs().amax(-1)
        score_gaps = (expected.scores[:, None] - scores).abs()
        gaps = torch.maximum(box_gaps / _BOX_TOLERANCE, score_gaps / _SCORE_TOLERANCE)
        nearest = gaps.where(expected.labels[:, None] == labels, torch.inf).min(1)
        rows = (nearest.values <= 1).nonzero()[:, 0]
        twins = nearest.indices[rows]
        result.detections += max(len(expected), int(count))
        result.matched += len(rows)
        result.box = max([result.box, *box_gaps[rows, twins].tolist()])
        result.score = max([result.score, *score_gaps[rows, twins].tolist()])
        if masks and len(rows):
            gap = (expected.masks[rows] - masks[0][twins]).abs().max()
            result.mask = max(result.mask or 0, float(gap))
    return result


@torch.no_grad()
def _predict(
    graph: DetectionGraph, image: np.ndarray, size: np.ndarray, original: np.ndarray
) -> Any:
    """Predict from the scaled picture alone; masks are left as probabilities in their boxes."""
    model, canvas = graph.model, graph.canvas
    data = {"img": image[: size[0], : size[1]], "img_shape": tuple(size.tolist())}
    if canvas:
        data = CenterOnCanvas(size.max(), canvas.multiple, canvas.margin)(data)
    x = torch.from_numpy(data.pop("img")).permute(2, 0, 1)
    scale = [size.max() / original.max()] * 2 if canvas else (size / original)[::-1].tolist()
    scaling = {"scale_factor": scale, "ori_shape": original.tolist()}
    batch = {"inputs": [x], "data_samples": [DetDataSample(metainfo=data | scaling)]}
    logits: list[torch.Tensor] = []
    with ExitStack() as stack:
        if model.with_mask:
            head = getattr(model, "roi_head", model).mask_head
            stack.enter_context(head.register_forward_hook(lambda *args: logits.append(args[-1])))
        (result,) = model.test_step(batch)
    found = result.pred_instances
    if logits:
        found.masks = mask_of_class(head, logits[0], found.labels)
    return found[found.scores >= graph.score_thr]
