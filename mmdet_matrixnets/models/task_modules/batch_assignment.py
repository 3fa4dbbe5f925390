"""MMDetection's assignment and sampling of anchors, for a whole batch and without waiting.

The result is (B, A) *owners*, as in ``AssignResult.gt_inds``: 1 plus the index of an anchor's box,
0 for the background, and -1 for an anchor that is not learnt.
"""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.task_modules import BboxOverlaps2D, MaxIoUAssigner, PseudoSampler, RandomSampler
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor

from .atss_assigner import MatrixATSSAssigner
from .ground_truth import has_area

# Pairs of a box and an anchor in one step, unless a single image has more. A CPU gains nothing
# from large steps, and would spend its time on the padding.
_MAX_PAIRS, _MAX_CPU_PAIRS = 2**24, 2**18


def works_on_batches(assigner: Any, sampler: Any) -> bool:
    """Whether this module does what these two would do for each image."""
    samples = type(sampler) is PseudoSampler or (
        type(sampler) is RandomSampler and not sampler.add_gt_as_proposals
    )
    by_iou = (
        type(assigner) is MaxIoUAssigner
        and type(assigner.iou_calculator) is BboxOverlaps2D
        and assigner.iou_calculator.dtype is None
        and isinstance(assigner.neg_iou_thr, float)
        and assigner.gt_max_assign_all
        and max(assigner.ignore_iof_thr, assigner.gpu_assign_thr) <= 0
        and not getattr(assigner, "perm_repeat_gt_cfg", None)
    )
    return samples and (by_iou or type(assigner) is MatrixATSSAssigner)


def assign_batch(
    assigner: MaxIoUAssigner | MatrixATSSAssigner,
    anchors: Tensor,
    per_layer: list[int],
    is_valid: Tensor,
    boxes: Tensor,
    per_image: Sequence[int],
) -> Tensor:
    """Return the owners of (A, 4) anchors, of which only the (B, A) valid ones take part.

    Args:
        per_layer: How many of the anchors each layer has.
        boxes: (B, G, 4), where G is at least 1. Those without area get no anchor.
        per_image: How many of each image's boxes are not padding.
    """

    def assign(valid: Tensor, truth: Tensor) -> Tensor:
        if isinstance(assigner, MatrixATSSAssigner):
            return assigner.claims(anchors, per_layer, valid, truth).max(1).indices
        return _by_iou(assigner, anchors, valid, truth)

    limit = _MAX_CPU_PAIRS if anchors.is_cpu else _MAX_PAIRS
    step = max(limit // (boxes.shape[1] * len(anchors)), 1)
    parts = [slice(start, start + step) for start in range(0, len(boxes), step)]
    owners = [assign(is_valid[at], boxes[at, : max(*per_image[at], 1)]) for at in parts]
    return torch.cat(owners).where(is_valid, -1)


def sample_batch(sampler: PseudoSampler | RandomSampler, owners: Tensor) -> tuple[Tensor, Tensor]:
    """Return the owners that are left after sampling, and the divisor of the losses."""
    if isinstance(sampler, PseudoSampler):
        return owners, (owners > 0).sum(1).clamp(min=1).sum()
    keys = torch.rand_like(owners, dtype=torch.float32)
    positive = _draw(keys, owners > 0, int(sampler.num * sampler.pos_fraction), sampler.num)
    num_positive = positive.sum(1, keepdim=True)
    room, num_positive = sampler.num - num_positive, num_positive.clamp(min=1)
    if sampler.neg_pos_ub >= 0:
        room = room.minimum((sampler.neg_pos_ub * num_positive).long())
    negative = _draw(keys, owners == 0, room, sampler.num)
    count = num_positive.sum() + negative.sum(1).clamp(min=1).sum()
    return owners.where(positive | negative, -1), count


def _draw(keys: Tensor, among: Tensor, count: Tensor | int, most: int) -> Tensor:
    """Mark those ``count`` of each row's entries ``among`` that have the highest keys."""
    values, places = keys.where(among, -1).topk(min(most, keys.shape[1]))
    is_taken = (values >= 0) & (torch.arange(places.shape[1], device=keys.device) < count)
    return torch.zeros_like(among).scatter_(1, places, is_taken)


def _by_iou(assigner: MaxIoUAssigner, anchors: Tensor, is_valid: Tensor, boxes: Tensor) -> Tensor:
    ious = bbox_overlaps(boxes.flatten(0, 1), anchors).unflatten(0, boxes.shape[:2])
    ious.masked_fill_(~(has_area(boxes)[..., None] & is_valid[:, None]), -1)
    best, index = ious.max(1)
    is_positive = best >= assigner.pos_iou_thr
    owners = (index + 1).where(is_positive, torch.where(best < assigner.neg_iou_thr, 0, -1))
    if not assigner.match_low_quality:
        return owners
    # Each box also takes the anchors that fit it best, and a later box takes them from an earlier.
    top = ious.amax(2, keepdim=True)
    top = top.where(top >= max(assigner.min_pos_iou, 0), torch.inf)
    numbers = torch.arange(1, boxes.shape[1] + 1, device=boxes.device, dtype=torch.int32)
    last = ((ious == top) * numbers[:, None]).amax(1)
    return owners.where(last == 0, last)
