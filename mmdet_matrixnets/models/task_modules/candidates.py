"""From the decoded boxes of a batch to each image's detections."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from mmdet.structures.bbox import bbox_flip
from mmengine.structures import InstanceData
from torch import Tensor

from ...ops import batched_soft_nms

# What MMDetection's `nms=dict(type=...)` means in the keywords of our op.
_MMDET_NMS_TYPES: dict[str, dict[str, Any]] = {
    "nms": {"method": "hard", "min_score": 0},
    "soft_nms": {"method": "linear"},
}


class Candidates(NamedTuple):
    """N decoded boxes from all images of a batch.

    ``boxes`` is (N, 4), xyxy in input pixels. ``corner_scores`` is (N, 2), the confidence in the
    top-left and in the bottom-right corner. The others are (N,).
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

    def best(self, groups: Tensor, limit: int) -> "Candidates":
        """Keep the ``limit`` best of each group, sorted by group and then by falling score."""
        order = self.scores.argsort(descending=True, stable=True)
        groups, by_group = groups[order].sort(stable=True)
        return self.take(order[by_group][_rank_in_group(groups) < limit])

    def unmirror(self, batch_size: int, width: int) -> "Candidates":
        """Hand the boxes of images ``batch_size`` and up to the images that they mirror."""
        mirrored = self.image[:, None] >= batch_size
        boxes = bbox_flip(self.boxes, (0, width)).where(mirrored, self.boxes)
        return self._replace(image=self.image % batch_size, boxes=boxes)


def to_detections(
    candidates: Candidates, metas: Sequence[dict], cfg: Mapping[str, Any], rescale: bool
) -> list[InstanceData]:
    """Clip, rescale and suppress the candidates, and split them by image, best first.

    Args:
        metas: Each image's ``img_shape``, its ``scale_factor`` if ``rescale``, and its
            ``img_offset`` if it does not start at the input's top-left corner.
        cfg: ``max_per_img``, ``min_bbox_size`` and ``nms``, the keywords of ``soft_nms`` or
            MMDetection's own setting. Boxes are merged if it has a ``merge_exponent``. With
            ``nms=None`` they are neither clipped, filtered nor suppressed.
        rescale: Whether to return boxes in pixels of the original image.
    """

    def per_box(pairs: list[Sequence[float]]) -> Tensor:
        return candidates.boxes.new_tensor(pairs).repeat(1, 2)[candidates.image]

    boxes = candidates.boxes - per_box([meta.get("img_offset", (0, 0))[::-1] for meta in metas])
    if cfg["nms"] is not None:
        boxes = boxes.clamp(min=0).minimum(per_box([meta["img_shape"][1::-1] for meta in metas]))
    if rescale:
        boxes = boxes / per_box([meta["scale_factor"] for meta in metas])
    candidates = candidates._replace(boxes=boxes)

    if cfg["nms"] is None:
        kept = candidates.best(candidates.image, cfg["max_per_img"])
    else:
        large = (boxes[:, 2:] - boxes[:, :2] > cfg.get("min_bbox_size", 0)).all(-1)
        kept = _suppress(candidates.take(large), len(metas), cfg["max_per_img"], cfg["nms"])
    counts = kept.image.bincount(minlength=len(metas)).tolist()
    fields = (field.split(counts) for field in (kept.boxes, kept.scores, kept.labels))
    return [InstanceData(bboxes=b, scores=s, labels=c) for b, s, c in zip(*fields, strict=True)]


def _suppress(
    candidates: Candidates, batch_size: int, limit: int, nms: Mapping[str, Any]
) -> Candidates:
    if not len(candidates.image):
        return candidates
    image, order = candidates.image.sort(stable=True)
    rank = _rank_in_group(image)
    # The op takes one padded row per image; a negative label marks the padding.
    slots = image.new_full((batch_size, int(rank.max()) + 1), -1)
    slots[image, rank] = order
    padded = candidates.take(slots)
    dets, keep, counts = batched_soft_nms(
        padded.boxes,
        padded.scores,
        padded.labels.where(slots >= 0, -1),
        max_num=limit,
        merge_weights=padded.corner_scores if "merge_exponent" in nms else None,
        **(_MMDET_NMS_TYPES[nms["type"]] if "type" in nms else {})
        | {key: value for key, value in nms.items() if key != "type"},
    )
    filled = torch.arange(keep.shape[1], device=keep.device) < counts[:, None]
    dets, source = dets[filled], slots.gather(1, keep.clamp(min=0))[filled]
    return candidates.take(source)._replace(boxes=dets[:, :4], scores=dets[:, 4])


def _rank_in_group(groups: Tensor) -> Tensor:
    """Count from 0 within each run of a sorted tensor."""
    return torch.arange(len(groups), device=groups.device) - torch.searchsorted(groups, groups)
