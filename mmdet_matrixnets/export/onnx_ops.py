"""This package's two ops, written in ONNX's standard operators."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import nms, roi_align

from ..ops.nms_loop import Rule, play_round
from .caps import MAX_NMS_BOXES
from .tracing import Body, Replacing, loop


def standard_ops(score_thr: Tensor | None = None, most_boxes: Any = MAX_NMS_BOXES) -> Replacing:
    """Within the block the ops can be traced.

    Args:
        score_thr: A final threshold, below which NMS may stop.
        most_boxes: How many of the best boxes go into ordinary NMS.
    """
    return Replacing(
        {
            torch.ops.matrixnets.soft_nms.default: partial(_soft_nms, score_thr, most_boxes),
            torch.ops.matrixnets.roi_align.default: _roi_align,
        }
    )


def _soft_nms(
    score_thr: Tensor | None,
    most_boxes: Any,
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    *options: Any,
) -> tuple[Tensor, Tensor, Tensor]:
    """The op for a batch, in which rows that take no part score minus infinity."""
    rule = Rule(*options)
    # The number of candidates may differ from the sample's, so it does not lower the limit.
    rounds = scores.shape[1] if rule.max_num < 0 else rule.max_num
    suppress: Any = _hard_nms if rule.is_hard else _loop_nms
    least = torch.zeros(()) if score_thr is None else score_thr
    results = []
    for image in range(len(scores)):
        rows = _live_rows(scores[image], rule, most_boxes)
        fields = (None if x is None else x[image][rows] for x in (boxes, scores, labels, weights))
        dets, keep = suppress(*fields, rule, rounds, least)
        keep = rows[keep.clamp(min=0)].where(keep >= 0, -1)
        dets = torch.cat([dets, torch.zeros(rounds, 5)])[:rounds].view(rounds, 5)
        keep = torch.cat([keep, torch.full([rounds], -1, dtype=torch.long)])[:rounds].view(rounds)
        results.append((dets, keep))
    dets, keep = map(torch.stack, zip(*results, strict=True))
    return dets, keep, (keep >= 0).sum(1)


def _live_rows(scores: Tensor, rule: Rule, most: Any) -> Tensor:
    """Index the rows that take part."""
    if rule.is_hard and scores.shape[0] > most:
        scores, rows = scores.topk(most)
        return rows[at_least_one(scores >= rule.min_score)]
    return at_least_one(scores >= rule.min_score)


def at_least_one(is_live: Tensor) -> Tensor:
    """Index the true entries, and the first in any case, since runtimes trip over empty tensors."""
    return (is_live | (torch.arange(is_live.shape[0]) == 0)).nonzero()[:, 0]


def _hard_nms(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    rule: Rule,
    rounds: int,
    least: Tensor,
) -> tuple[Tensor, Tensor]:
    # Classes are moved apart, so that they cannot overlap.
    apart = boxes + labels[:, None].float() * (boxes.amax((0, 1)) + 2)
    apart = apart + torch.tensor([0, 0, rule.offset, rule.offset], dtype=torch.float32)
    # The operator keeps only what is above its threshold.
    threshold = least.clamp(min=rule.min_score) - 1e-6
    limits = torch.tensor([0]) + rounds, torch.tensor([rule.iou_threshold]), threshold.view(1)
    kept = _NonMaxSuppression.apply(apart[None], scores[None, None], *limits)[:, 2]
    keep = torch.cat([kept, torch.tensor([-1])])
    rows = keep.clamp(min=0)
    winners = boxes[rows] if weights is None else _merged(boxes, apart, scores, weights, rows, rule)
    return torch.cat([winners, scores[rows][:, None]], 1).where(keep[:, None] >= 0, 0), keep


def _merged(
    boxes: Tensor, apart: Tensor, scores: Tensor, weights: Tensor, winners: Tensor, rule: Rule
) -> Tensor:
    """Average each winner with the boxes that it suppressed: those that it is first to overlap."""
    own, rival = apart[winners].t()[:, :, None], apart.t()[:, None]
    width, height = (
        (own[2 + axis].minimum(rival[2 + axis]) - own[axis].maximum(rival[axis])).relu()
        for axis in (0, 1)
    )
    # With areas a and b, IoU > t is the same as intersection > (a + b) * t / (1 + t).
    shares = (apart[:, 2] - apart[:, 0]) * (apart[:, 3] - apart[:, 1])
    shares = shares * (rule.iou_threshold / (1 + rule.iou_threshold))
    overlaps = (width * height - shares > shares[winners][:, None]).float()
    order = torch.ones_like(winners).cumsum(0).float()
    ranks = overlaps * (order[-1] + 1 - order)[:, None]
    takes = (ranks == ranks.amax(0).clamp(min=1)).float()
    weights = weights.where(scores[:, None] >= rule.min_score, 0)[:, [0, 0, 1, 1]]
    sums = takes @ torch.cat([weights * boxes, weights], 1)
    return (sums[:, :4] / sums[:, 4:]).where(sums[:, 4:] > 0, boxes[winners])


class _NonMaxSuppression(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, boxes: Tensor, scores: Tensor, *limits: Tensor) -> Tensor:
        most, iou, least = (limit.item() for limit in limits)
        kept = nms(boxes[0], scores[0, 0], iou)
        return F.pad(kept[scores[0, 0, kept] > least][: int(most), None], (2, 0))

    @staticmethod
    def symbolic(g: Any, *inputs: Any) -> Any:
        return g.op("NonMaxSuppression", *inputs)


class _Round(nn.Module):
    """A round of Soft-NMS. Its state is the scores, and its result a box, score and index."""

    def __init__(self, rule: Rule) -> None:
        super().__init__()
        self.rule = rule

    def forward(
        self,
        number: Tensor,
        goes_on: Tensor,
        scores: Tensor,
        least: Tensor,
        boxes: Tensor,
        labels: Tensor,
        weights: Tensor | None = None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        scores, det, index = play_round(boxes, scores, labels, weights, self.rule)
        return (index[0] >= 0) & (det[4] >= least), scores, torch.cat([det, index.float()])


def _loop_nms(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None,
    rule: Rule,
    rounds: int,
    least: Tensor,
) -> tuple[Tensor, Tensor]:
    shared = [boxes.t(), labels, *([] if weights is None else [weights.t()])]
    body = Body(_Round(rule), [[0], [], *([field.ndim - 1] for field in shared)])
    rows = loop(body, torch.tensor(0) + rounds, scores, least, *shared).view(-1, 6)
    return rows[:, :5], rows[:, 5].long()


def _roi_align(
    features: Sequence[Tensor],
    rois: Tensor,
    layers: Tensor,
    strides: Sequence[float],
    output_size: Sequence[int],
    sampling_ratio: int,
    validate_indices: bool,
) -> Tensor:
    """Each layer pools its own RoIs, in its own cells. Their number may depend on the image."""
    pooled, places = [], []
    for layer, feature in enumerate(features):
        place = (layers == layer).nonzero()[:, 0]
        height, width = strides[2 * layer : 2 * layer + 2]
        own = rois[place]
        cells = own[:, 1:] / torch.tensor([width, height] * 2)
        places.append(place)
        pooled.append(
            _RoiAlign.apply(feature, cells, own[:, 0].long(), *output_size, sampling_ratio)
        )
    numbers = torch.ones_like(layers).cumsum(0) - 1
    return torch.cat(pooled)[numbers.scatter(0, torch.cat(places), numbers)]


class _RoiAlign(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, feature: Tensor, cells: Tensor, images: Tensor, *options: Any) -> Tensor:
        rois = torch.cat([images[:, None], cells], 1)
        return roi_align(feature, rois, options[:2], sampling_ratio=options[2], aligned=True)

    @staticmethod
    def symbolic(g: Any, feature: Any, cells: Any, images: Any, *options: int) -> Any:
        return g.op(
            "RoiAlign",
            feature,
            cells,
            images,
            coordinate_transformation_mode_s="half_pixel",
            output_height_i=options[0],
            output_width_i=options[1],
            sampling_ratio_i=options[2],
        )
