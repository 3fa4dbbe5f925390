"""The options of Soft-NMS, and one of its rounds in tensor operations.

It follows ``csrc/nms_geometry.h``. ONNX export makes :func:`play_round` the body of a loop.
"""

from typing import NamedTuple

import torch
from torch import Tensor

# In the order of Method in csrc/nms_geometry.h. The first three are numbered as in mmcv.
METHODS = ("naive", "linear", "gaussian", "hard")


class Rule(NamedTuple):
    """The options of ``soft_nms``, as the compiled op takes them; ``max_num`` is -1 for all."""

    method: int
    iou_threshold: float
    sigma: float
    min_score: float
    max_num: int
    offset: int
    merge_exponent: float

    @property
    def is_hard(self) -> bool:
        return METHODS[self.method] == "hard"

    def rounds(self, candidates: int) -> int:
        return candidates if self.max_num < 0 else min(candidates, self.max_num)


def play_round(
    boxes: Tensor, scores: Tensor, labels: Tensor, weights: Tensor | None, rule: Rule
) -> tuple[Tensor, Tensor, Tensor]:
    """Take the best box out, and decay those of its class.

    Args:
        boxes: (..., 4, N).
        scores: (..., N); minus infinity for a box that takes no part.
        labels: (..., N).
        weights: (..., 2, N), to merge boxes.

    Returns:
        The new scores, the winner's (..., 5) box and score, and its (..., 1) index. The last two
        are 0 and -1 once no box is left.
    """
    least = max(rule.min_score, torch.finfo(scores.dtype).min)
    index = scores.argmax(-1, keepdim=True)
    best, winner = scores.gather(-1, index), _column(boxes, index)
    scores = scores.scatter(-1, index, -torch.inf)
    rivals = (scores >= least) & (labels == labels.gather(-1, index))
    factor = _decay(_iou(winner, boxes, rule.offset), rule).where(rivals, 1)
    scores = scores.where(factor > 0, -torch.inf) if rule.is_hard else scores * factor
    if weights is not None:
        pull = (weights * ((1 - factor) ** rule.merge_exponent)[..., None, :]).where(
            rivals[..., None, :], 0
        )
        total = (pull.sum(-1, keepdim=True) + _column(weights, index))[..., None]
        moves = (boxes - winner).unflatten(-2, (2, 2))
        shift = (pull[..., None, :] * moves).sum(-1, keepdim=True) / total
        winner = winner + shift.where(total > 0, 0).flatten(-3, -2)
    found = best >= least
    return scores, torch.cat([winner[..., 0], best], -1).where(found, 0), index.where(found, -1)


def _column(rows: Tensor, index: Tensor) -> Tensor:
    return rows.gather(-1, index[..., None].expand(*rows.shape[:-1], 1))


def _iou(a: Tensor, b: Tensor, offset: int) -> Tensor:
    def area(low: Tensor, high: Tensor) -> Tensor:
        width, height = (high - low + offset).clamp(min=0).unbind(-2)
        return width * height

    (a_low, a_high), (b_low, b_high) = a.split(2, -2), b.split(2, -2)
    shared = area(a_low.maximum(b_low), a_high.minimum(b_high))
    whole = area(a_low, a_high) + area(b_low, b_high) - shared
    return (shared / whole).where(whole > 0, 0)


def _decay(overlap: Tensor, rule: Rule) -> Tensor:
    match METHODS[rule.method]:
        case "gaussian":
            return (overlap * overlap * (-1 / rule.sigma)).exp()
        case "linear":
            return (1 - overlap).where(overlap >= rule.iou_threshold, 1)
        case "naive":
            return ((overlap < rule.iou_threshold) | (overlap == 0)).to(overlap.dtype)
        case _:
            return (overlap <= rule.iou_threshold).to(overlap.dtype)
