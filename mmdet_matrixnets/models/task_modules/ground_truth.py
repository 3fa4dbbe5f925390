"""Which of the given boxes can be learnt, and on which cells."""

from collections.abc import Sequence

import torch
from mmdet.structures import SampleList
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor

from ..layers import CellGrid


def within_images(metas: Sequence[dict], grid: CellGrid) -> Tensor:
    """Say which (B, M) cells start within their own image, and not in the padding of the batch."""
    ends = torch.tensor([meta["pad_shape"][1::-1] for meta in metas])
    points = grid.point * grid.scales[grid.layer]
    return (points < ends.to(points.device, non_blocking=True)[:, None]).all(-1)


def has_area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2:] > boxes[..., :2]).all(-1)


def without_empty_boxes(samples: SampleList) -> SampleList:
    """Leave out each box without area, and its label and mask. The given samples do not change.

    MMDetection's assigners give such a box anchors, whose targets are then the logarithm of 0.
    """
    boxes = [get_box_tensor(sample.gt_instances.bboxes) for sample in samples]
    # One question for the whole batch waits for a GPU only once.
    if has_area(torch.cat(boxes)).all():
        return samples
    pairs = zip(samples, map(has_area, boxes), strict=True)
    return [sample.new(gt_instances=sample.gt_instances[keep]) for sample, keep in pairs]
