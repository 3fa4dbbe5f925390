"""Adaptive training sample selection (Zhang et al., 2020) on a matrix."""

from functools import lru_cache

import torch
import torch.nn.functional as F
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
        overlaps, owner = self.claims(anchors, num_level_priors, None, boxes[None]).max(1)
        owner, labels = owner[0], F.pad(gt_instances.labels, (1, 0), value=-1)[owner[0]]
        self.ignore_crowds(owner, anchors, gt_instances_ignore)
        return AssignResult(len(boxes), owner, overlaps[0].clamp(min=0), labels)

    def claims(
        self, anchors: Tensor, counts: list[int], is_valid: Tensor | None, boxes: Tensor
    ) -> Tensor:
        """Return the (B, 1 + G, A) claims of (B, G, 4) boxes on the (B, A) valid anchors.

        The highest claim wins. Row 0 is the background's, and a box without area has none.
        """
        claims = anchors.new_full((len(boxes), 1 + boxes.shape[1], len(anchors)), -1.0)
        claims[:, 0] = -0.5
        if boxes.shape[1]:
            nearest, ious = self._select(anchors, counts, is_valid, boxes)
            claims[:, 1:].scatter_(2, nearest, ious)
        return claims

    @staticmethod
    def ignore_crowds(owners: Tensor, anchors: Tensor, crowds: InstanceData | None) -> None:
        """Mark an image's background anchors that lie mostly in a crowd with -1, in place."""
        if crowds:
            shares = bbox_overlaps(anchors, get_box_tensor(crowds.bboxes), mode="iof")
            owners.masked_fill_((shares.amax(1) > 0.5) & (owners == 0), -1)

    def _select(
        self, anchors: Tensor, counts: list[int], is_valid: Tensor | None, boxes: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return each box's (B, G, K) nearest anchors, and their IoU; -1 if not positive."""
        centers, sizes = bbox_xyxy_to_cxcywh(boxes)[:, :, None].split(2, -1)
        points, shapes = bbox_xyxy_to_cxcywh(anchors).split(2, -1)
        # The anchors of a layer have the shape of its cells.
        across, down = (
            (points[:, axis] - centers[..., axis]).div_(shapes[:, axis]).square_()
            for axis in (0, 1)
        )
        distances = across.add_(down)
        if is_valid is not None:
            distances.masked_fill_(~is_valid[:, None], torch.inf)
        layers, starts = _candidate_layers(tuple(counts), self.topk, boxes.device)
        by_layer = (
            part.topk(min(self.topk, part.shape[2]), largest=False).indices
            for part in distances.split(counts, 2)
        )
        nearest = torch.cat(list(by_layer), 2) + starts
        distances = distances.gather(2, nearest)
        fits = self.layout.assign(sizes.reshape(-1, 2).flip(-1), self.tolerance)[:, layers]
        own = fits.view_as(nearest) & (distances < torch.inf)
        iou = bbox_overlaps(boxes[:, :, None], anchors[nearest])[:, :, 0].where(own, torch.nan)
        mean = iou.nanmean(2, keepdim=True)
        degrees = (own.sum(2, keepdim=True) - 1).clamp(min=1)
        deviation = ((iou - mean).square().nansum(2, keepdim=True) / degrees).sqrt()
        inside = ((points[nearest] - centers).abs() < sizes / 2 - 0.01).all(-1)
        # Anchors that all enclose a box have one IoU, which their mean exceeds only by rounding.
        positive = inside & (iou >= mean + self.spread * deviation - 1e-6)
        closeness = iou - 1e-3 * distances.clamp(max=1)
        best = (closeness + inside).nan_to_num(-torch.inf).argmax(2, keepdim=True)
        rescued = ~positive.any(2, keepdim=True) & (sizes > 0).all(-1)
        positive |= torch.zeros_like(positive).scatter_(2, best, rescued)
        return nearest, iou.where(positive, -1)


@lru_cache(maxsize=32)
@torch.inference_mode(False)
def _candidate_layers(counts: tuple[int, ...], topk: int, device: torch.device) -> Tensor:
    """Return the (2, K) layer of each candidate, and the number of that layer's first anchor."""
    layers = [layer for layer, count in enumerate(counts) for _ in range(min(topk, count))]
    return torch.tensor([layers, [sum(counts[:layer]) for layer in layers]], device=device)
