"""Exact Soft-NMS and NMS, per class, for one image or a batch."""

from typing import Any

import torch
from torch import Tensor

from . import _library  # noqa: F401  (defines the op)
from ._checks import FLOATS, INTEGERS, as_constant, check_tensor, exact_dtype
from ._torchvision import hard_nms
from .nms_loop import METHODS, Rule

# The CUDA kernel takes a round for each winner, and a proposal network asks for thousands.
_MAX_ROUNDS = 300


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None = None,
    *,
    method: str = "gaussian",
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    max_num: int | None = None,
    offset: int = 0,
    merge_weights: Tensor | None = None,
    merge_exponent: float = 6.0,
) -> tuple[Tensor, Tensor]:
    """Repeatedly keeps the best box, and lowers the scores of those that it overlaps.

    Of two equal scores, the one with the lower index wins. Rows with a negative label, a NaN or
    an infinity are left out. Empty and inverted boxes overlap nothing.

    Args:
        boxes: (N, 4), as (x1, y1, x2, y2).
        scores: (N,).
        labels: (N,) integers. Only boxes with the same label affect each other.
        method: What a winner does to a score. ``"gaussian"`` multiplies it by
            exp(-IoU^2 / sigma). ``"linear"`` multiplies it by 1 - IoU, and ``"naive"`` by 0,
            where IoU >= ``iou_threshold``. ``"hard"`` is ordinary NMS: it removes the box where
            IoU > ``iou_threshold``.
        iou_threshold: In [0, 1]. The Gaussian method ignores it.
        sigma: Positive. Only the Gaussian method uses it.
        min_score: Boxes that are below it, or fall below it, are dropped. It can be negative
            for the hard method only.
        max_num: Stop after this many winners, which are the first rows of the full result.
        offset: 0, or 1 to add 1 to every side length in the IoU.
        merge_weights: (N, 2), a weight q >= 0 for each box's top-left and bottom-right corner.
            If given, each corner of a winner becomes a weighted mean: of its own, with weight q,
            and of that of every box which it decays by a factor g, with weight
            q * (1 - g) ** ``merge_exponent``. IoUs still use the unmerged boxes.
        merge_exponent: Positive.

    Returns:
        ``dets``, (K, 5), as (x1, y1, x2, y2, decayed score), best first, and ``keep``, (K,),
        their indices in ``boxes``. K may be 0. ``dets`` is float32, or float64 if the boxes or
        scores are, and has no gradient.
    """
    check_tensor("boxes", boxes, ("N", 4), FLOATS)
    rule = _rule(method, iou_threshold, sigma, min_score, max_num, offset, merge_exponent)
    dets, keep, counts = _suppress(boxes, scores, labels, merge_weights, rule)
    count: Any = counts.item()
    return dets.narrow(0, 0, count), keep.narrow(0, 0, count)


def batched_soft_nms(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None = None,
    *,
    method: str = "gaussian",
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    max_num: int | None = None,
    offset: int = 0,
    merge_weights: Tensor | None = None,
    merge_exponent: float = 6.0,
) -> tuple[Tensor, Tensor, Tensor]:
    """:func:`soft_nms` for B images at once, with shapes that do not depend on the boxes.

    ``boxes`` is (B, N, 4), ``scores`` and ``labels`` (B, N), and ``merge_weights`` (B, N, 2).
    Pad an image that has fewer than N boxes with rows whose label is negative.

    Returns:
        ``dets``, (B, K, 5), ``keep``, (B, K), and ``counts``, (B,), where K is N or, if less,
        ``max_num``. From row ``counts[b]`` on, ``dets[b]`` is 0 and ``keep[b]`` is -1.
    """
    check_tensor("boxes", boxes, ("B", "N", 4), FLOATS)
    rule = _rule(method, iou_threshold, sigma, min_score, max_num, offset, merge_exponent)
    return _suppress(boxes, scores, labels, merge_weights, rule)


def _rule(
    method: str,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    max_num: int | None,
    offset: int,
    merge_exponent: float,
) -> Rule:
    """Checks the options, and returns them as the op takes them. A NaN fails every check."""
    if method not in METHODS:
        raise ValueError(f"method must be one of {METHODS}, not {method!r}")
    if not 0 <= iou_threshold <= 1:
        raise ValueError(f"iou_threshold must be in [0, 1], not {iou_threshold}")
    if method == "gaussian" and not sigma > 0:
        raise ValueError(f"sigma must be positive, not {sigma}")
    # A decay would raise a negative score.
    if not (min_score >= 0 or (method == "hard" and min_score < 0)):
        raise ValueError(f"min_score must be 0 or more for the {method} method, not {min_score}")
    if max_num is not None and max_num < 0:
        raise ValueError(f"max_num must be None, for no limit, or at least 0, not {max_num}")
    if offset not in (0, 1):
        raise ValueError(f"offset must be 0 or 1, not {offset}")
    if not merge_exponent > 0:
        raise ValueError(f"merge_exponent must be positive, not {merge_exponent}")
    limit = -1 if max_num is None else max_num
    return Rule(
        METHODS.index(method), iou_threshold, sigma, min_score, limit, offset, merge_exponent
    )


def _suppress(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    merge_weights: Tensor | None,
    rule: Rule,
) -> tuple[Tensor, Tensor, Tensor]:
    rows, device = tuple(boxes.shape)[:-1], boxes.device
    check_tensor("scores", scores, rows, FLOATS, device)
    dtype = exact_dtype(boxes.dtype, scores.dtype)
    if labels is not None:
        check_tensor("labels", labels, rows, INTEGERS, device)
        labels = as_constant(labels, torch.int64)
    if merge_weights is not None:
        check_tensor("merge_weights", merge_weights, (*rows, 2), FLOATS, device)
        merge_weights = as_constant(merge_weights, dtype)
    inputs = as_constant(boxes, dtype), as_constant(scores, dtype), labels
    is_plain = rule.is_hard and merge_weights is None and not rule.offset
    if boxes.is_cuda and is_plain and not 0 <= rule.max_num <= _MAX_ROUNDS:
        return _pairwise_nms(*inputs, *rule)
    return torch.ops.matrixnets.soft_nms.default(*inputs, merge_weights, *rule)


# As an op, this is opaque to torch.compile, which could not follow its shapes.
@torch.library.custom_op("matrixnets::pairwise_nms", mutates_args=())
def _pairwise_nms(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    method: int,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    max_num: int,
    offset: int,
    merge_exponent: float,
) -> tuple[Tensor, Tensor, Tensor]:
    rule = Rule(method, iou_threshold, sigma, min_score, max_num, offset, merge_exponent)
    if scores.ndim == 2:
        return hard_nms(boxes, scores, labels, rule)
    labels = None if labels is None else labels[None]
    dets, keep, counts = hard_nms(boxes[None], scores[None], labels, rule)
    return dets[0], keep[0], counts[0]


def _soft_nms_shapes(boxes: Tensor, *args: Any) -> tuple[Tensor, Tensor, Tensor]:
    *batch, rows, _ = boxes.shape
    max_num = args[-3]
    kept = rows if max_num < 0 else torch.sym_min(rows, max_num)
    return (
        boxes.new_empty((*batch, kept, 5)),
        boxes.new_empty((*batch, kept), dtype=torch.int64),
        boxes.new_empty(batch, dtype=torch.int64),
    )


for _name in ("soft_nms", "pairwise_nms"):
    torch.library.register_fake(f"matrixnets::{_name}", _soft_nms_shapes)
