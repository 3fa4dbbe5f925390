"""Comparing an exported graph with the model's usual route in PyTorch."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from mmcv.transforms import Pad
from mmdet.structures import DetDataSample

from ..datasets.transforms import CenterOnCanvas
from ..inference.exported import ExportedNetwork
from .graph import DetectionGraph, mask_head_of, mask_of_class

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


def compare(graph: DetectionGraph, network: ExportedNetwork, feeds: Sequence[dict]) -> Agreement:
    """Run both on each of a graph's inputs, without its threshold."""
    result = Agreement()
    for feed, found in zip(feeds, network.run(feeds), strict=True):
        expected = _predict(graph, **feed)
        boxes, scores, labels, *masks = (torch.tensor(x) for x in found if x is not None)
        result.detections += max(len(expected), len(scores))
        if not len(scores):
            continue
        box_gaps = (expected.bboxes[:, None] - boxes).abs().amax(-1)
        score_gaps = (expected.scores[:, None] - scores).abs()
        gaps = torch.maximum(box_gaps / _BOX_TOLERANCE, score_gaps / _SCORE_TOLERANCE)
        nearest = gaps.where(expected.labels[:, None] == labels, torch.inf).min(1)
        rows = (nearest.values <= 1).nonzero()[:, 0]
        twins = nearest.indices[rows]
        result.matched += len(rows)
        result.box = max([result.box, *box_gaps[rows, twins].tolist()])
        result.score = max([result.score, *score_gaps[rows, twins].tolist()])
        if masks and len(rows):
            gap = (expected.masks[rows] - masks[0][twins]).abs().max()
            result.mask = max(result.mask or 0, float(gap))
    return result


@torch.no_grad()
def _predict(
    graph: DetectionGraph, image: np.ndarray, original: np.ndarray, size: np.ndarray | None = None
) -> Any:
    """Predict from the scaled picture alone; masks are left as probabilities in their boxes."""
    model, canvas = graph.model, graph.canvas
    size = np.array(image.shape[:2]) if size is None else size
    data = {"img": image[: size[0], : size[1]], "img_shape": tuple(size.tolist())}
    if canvas:
        data = CenterOnCanvas(size.max(), canvas.multiple, canvas.margin)(data)
    if graph.fill:
        data = Pad(size=tuple(graph.fill.size[::-1]), pad_val=graph.fill.grey)(data)
    x = torch.from_numpy(data.pop("img")).permute(2, 0, 1)
    scale = [size.max() / original.max()] * 2 if canvas else (size / original)[::-1].tolist()
    scaling = {"scale_factor": scale, "ori_shape": original.tolist()}
    batch = {"inputs": [x], "data_samples": [DetDataSample(metainfo=data | scaling)]}
    logits: list[torch.Tensor] = []
    with ExitStack() as stack:
        if model.with_mask:
            head = mask_head_of(model)
            stack.enter_context(head.register_forward_hook(lambda *args: logits.append(args[-1])))
        (result,) = model.test_step(batch)
    found = result.pred_instances
    if logits:
        found.masks = mask_of_class(model, torch.cat(logits), found.labels)
    return found
