"""From the decoded boxes of a batch to each image's detections."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from mmdet.structures.bbox import bbox_flip
from mmengine.structures import InstanceData
from torch import Tensor

from ...ops import batched_soft_nms
from ..layers import SIEVE, Sieve

# What MMDetection's `nms=dict(type=...)` means in the keywords of our op.
_MMDET_NMS_TYPES: dict[str, dict[str, Any]] = {
    "nms": {"method": "hard", "min_score": 0},
    "soft_nms": {"method": "linear"},
}
_MMDET_NMS_KEYS = ("type", "class_agnostic", "split_thr")


class Candidates(NamedTuple):
    """N decoded boxes from all images of a batch.

    ``boxes`` is (N, 4), xyxy in input pixels. ``corner_scores`` is (N, 2), the confidence in the
    top-left and in the bottom-right corner. The others are (N,). A score of minus infinity marks
    a candidate that has been rejected.
    """

    image: Tensor
    boxes: Tensor
    scores: Tensor
    labels: Tensor
    corner_scores: Tensor

    @classmethod
    def of(cls, image: Tensor, boxes: Tensor, scores: Tensor, labels: Tensor) -> "Candidates":
        """Make candidates whose two corners are both as certain as the box."""
        return cls(image, boxes, scores, labels, scores[:, None].expand(-1, 2))

    def take(self, index: Tensor) -> "Candidates":
        return Candidates(*(field[index] for field in self))

    def where(self, keep: Tensor) -> "Candidates":
        """Reject the candidates at which (N,) ``keep`` is false."""
        return self._replace(scores=self.scores.where(keep, -torch.inf))

    def sifted(self, sieve: Sieve = SIEVE) -> "Candidates":
        """Drop the rejected candidates."""
        return Candidates(*sieve.sift(self.scores, *self))

    def best(self, groups: Tensor, count: int, limit: int, sieve: Sieve = SIEVE) -> "Candidates":
        """Keep the ``limit`` best of each of ``count`` groups, by group and by falling score."""
        return self.take(sieve.best(self.scores, groups, count, limit))

    def unmirror(self, batch_size: int, width: int | Tensor) -> "Candidates":
        """Hand the boxes of images ``batch_size`` and up to the images that they mirror."""
        mirrored = self.image[:, None] >= batch_size
        boxes = bbox_flip(self.boxes, (0, width)).where(mirrored, self.boxes)
        return self._replace(image=self.image % batch_size, boxes=boxes)


class Frames(NamedTuple):
    """Where B images lie in the input. Each field is (B, 2), along x and y.

    ``origin`` and ``extent`` are in input pixels; ``scale`` is those per pixel of the result.
    """

    origin: Tensor
    extent: Tensor
    scale: Tensor


def to_detections(
    candidates: Candidates, metas: Sequence[dict], cfg: Mapping[str, Any], rescale: bool
) -> list[InstanceData]:
    """Split what :func:`select` keeps by image.

    Args:
        metas: Each image's ``img_shape``, its ``scale_factor`` if ``rescale``, and its
            ``img_offset`` if it does not start at the input's top-left corner.
        rescale: Whether to return boxes in pixels of the original image.
    """
    fields = (
        [meta.get("img_offset", (0, 0))[::-1] for meta in metas],
        [meta["img_shape"][1::-1] for meta in metas],
        [meta["scale_factor"] if rescale else (1, 1) for meta in metas],
    )
    kept = select(candidates, Frames(*candidates.boxes.new_tensor(fields)), cfg)
    counts = kept.image.bincount(minlength=len(metas)).tolist()
    parts = (field.split(counts) for field in (kept.boxes, kept.scores, kept.labels))
    return [InstanceData(bboxes=b, scores=s, labels=c) for b, s, c in zip(*parts, strict=True)]


def select(
    candidates: Candidates, frames: Frames, cfg: Mapping[str, Any], sieve: Sieve = SIEVE
) -> Candidates:
    """Clip, rescale and suppress the candidates. The rest are sorted by image, best first.

    Args:
        cfg: ``max_per_img``, ``min_bbox_size`` and ``nms``, the keywords of ``soft_nms`` or
            MMDetection's own setting. Boxes are merged if it has a ``merge_exponent``. With
            ``nms=None`` they are neither clipped, filtered nor suppressed.
    """
    origin, extent, scale = (field.repeat(1, 2)[candidates.image] for field in frames)
    batch_size, boxes = len(frames.origin), candidates.boxes - origin
    if cfg["nms"] is None:
        moved = candidates._replace(boxes=boxes / scale)
        return moved.best(moved.image, batch_size, cfg["max_per_img"], sieve)
    boxes = boxes.clamp(min=0).minimum(extent) / scale
    large = (boxes[:, 2:] - boxes[:, :2] > cfg.get("min_bbox_size", 0)).all(-1)
    moved = candidates._replace(boxes=boxes).where(large).sifted(sieve)
    return _suppress(moved, batch_size, cfg["max_per_img"], cfg["nms"], sieve)


def _suppress(
    candidates: Candidates, batch_size: int, limit: int, nms: Mapping[str, Any], sieve: Sieve
) -> Candidates:
    if not len(candidates.image):
        return candidates
    # The op takes one padded row per image; a negative label marks the padding.
    slots = sieve.rows(candidates.image, batch_size)
    padded = candidates.take(slots)
    options = {**(_MMDET_NMS_TYPES[nms["type"]] if "type" in nms else {}), **nms}
    labels = torch.zeros_like(slots) if nms.get("class_agnostic") else padded.labels
    dets, keep, _ = batched_soft_nms(
        padded.boxes,
        padded.scores,
        labels.where(slots >= 0, -1),
        max_num=limit,
        merge_weights=padded.corner_scores if "merge_exponent" in nms else None,
        **{key: value for key, value in options.items() if key not in _MMDET_NMS_KEYS},
    )
    dets, source = dets.flatten(0, 1), slots.gather(1, keep.clamp(min=0)).flatten()
    kept = candidates.take(source)._replace(boxes=dets[:, :4], scores=dets[:, 4])
    return kept.where(keep.flatten() >= 0).sifted(sieve)
