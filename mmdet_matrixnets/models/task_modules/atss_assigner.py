"""Adaptive training sample selection (Zhang et al., 2020) on a matrix."""

import torch
from mmdet.models.task_modules import AssignResult, BaseAssigner
from mmdet.registry import TASK_UTILS
from mmdet.structures.bbox import bbox_overlaps, bbox_xyxy_to_cxcywh, get_box_tensor
from mmdet.utils import ConfigType
from mmengine.structures import InstanceData
from torch import Tensor

from ...matrix import MatrixLayout


@TASK_UTILS.register_module()
class MatrixATSSAssigner(BaseAssigner):
    """ATSS whose candidates come from a box's own layers, and are near it in their own cells.

    A candidate is positive if its centre is in the box and its IoU reaches the candidates' mean
    plus ``spread`` standard deviations. A box that this leaves without any, such as a line between
    two rows of cells, gets its best candidate. Anchors that lie mostly in a crowd are ignored.

    Args:
        layout: The layers. The detector passes its own.
        topk: Candidates per layer.
        tolerance: Also draw from layers this much further from the box's size than its own, in
            natural logarithms. Infinity draws from all, as ATSS does.
        spread: ATSS has 1, since most of its candidates lie on layers that do not fit the box.
    """

    def __init__(
        self,
        layout: MatrixLayout | ConfigType,
        topk: int = 9,
        tolerance: float = 0.0,
        spread: float = 0.0,
    ) -> None:
        self.layout = MatrixLayout.build(layout)
        self.topk = topk
        self.tolerance = tolerance
        self.spread = spread

    def assign(
        self,
        pred_instances: InstanceData,
        num_level_priors: list[int],
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
    ) -> AssignResult:
        anchors, boxes = pred_instances.priors, get_box_tensor(gt_instances.bboxes)
        # Row 0 stands for the background, which wins where no box has a claim.
        claims = anchors.new_full((1 + len(boxes), len(anchors)), -1.0)
        claims[0] = -0.5
        if len(boxes):
            claims[1:].scatter_(1, *self._select(anchors, num_level_priors, boxes))
        overlaps, owner = claims.max(0)
        labels = torch.cat([gt_instances.labels.new_tensor([-1]), gt_instances.labels])[owner]
        if gt_instances_ignore:
            crowds = get_box_tensor(gt_instances_ignore.bboxes)
            crowded = bbox_overlaps(anchors, crowds, mode="iof").amax(1) > 0.5
            owner = owner.masked_fill(crowded & (owner == 0), -1)
        return AssignResult(len(boxes), owner, overlaps.clamp(min=0), labels)

    def _select(self, anchors: Tensor, counts: list[int], boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Return each box's (G, K) nearest anchors, and their IoU with it; -1 if not positive."""
        centers, sizes = bbox_xyxy_to_cxcywh(boxes).split(2, 1)
        points, shapes = bbox_xyxy_to_cxcywh(anchors).split(2, 1)
        # The anchors of a layer have the shape of its cells.
        distances = ((points - centers[:, None]) / shapes).square().sum(-1)
        taken = [min(self.topk, count) for count in counts]
        by_layer = zip(distances.split(counts, 1), taken, strict=True)
        nearest = torch.cat(
            [
                part.topk(k, largest=False).indices + sum(counts[:layer])
                for layer, (part, k) in enumerate(by_layer)
            ],
            1,
        )
        layers = [layer for layer, k in enumerate(taken) for _ in range(k)]
        own = self.layout.assign(sizes.flip(-1), self.tolerance)[:, layers]
        iou = bbox_overlaps(boxes[:, None], anchors[nearest])[:, 0].where(own, torch.nan)
        mean = iou.nanmean(1, keepdim=True)
        degrees = (own.sum(1, keepdim=True) - 1).clamp(min=1)
        deviation = ((iou - mean).square().nansum(1, keepdim=True) / degrees).sqrt()
        inside = ((points[nearest] - centers[:, None]).abs() < sizes[:, None] / 2 - 0.01).all(-1)
        # Anchors that all enclose a box have one IoU, which their mean exceeds only by rounding.
        positive = inside & (iou >= mean + self.spread * deviation - 1e-6)
        closeness = iou - 1e-3 * distances.gather(1, nearest).clamp(max=1)
        best = (closeness + inside).nan_to_num(-torch.inf).argmax(1, keepdim=True)
        rescued = ~positive.any(1, keepdim=True) & (sizes > 0).all(1, keepdim=True)
        positive |= torch.zeros_like(positive).scatter_(1, best, rescued)
        return nearest, iou.where(positive, -1)
