"""RTMDet's assignment (Lyu et al., 2022) on a matrix."""

import torch
import torch.nn.functional as F
from mmdet.models.task_modules import AssignResult, DynamicSoftLabelAssigner
from mmdet.registry import TASK_UTILS
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor


@TASK_UTILS.register_module()
class MatrixSoftLabelAssigner(DynamicSoftLabelAssigner):
    """``DynamicSoftLabelAssigner`` that measures distances in each layer's own cells.

    As there, only points inside some box are candidates. A box that holds no point, such as a
    line between two rows of cells, may take any. No step waits for a GPU.
    """

    def assign(
        self,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        gt_instances_ignore: InstanceData | None = None,
        **kwargs: object,
    ) -> AssignResult:
        """The ``priors`` are (M, 4) points with their strides along x and y."""
        truth, priors = get_box_tensor(gt_instances.bboxes), pred_instances.priors
        if not len(truth):
            nobody = priors.new_zeros(len(priors), dtype=torch.long)
            return AssignResult(0, nobody, nobody.float(), nobody - 1)
        x, y, across, down = priors.T.contiguous()
        left, top, right, bottom = truth.T[..., None]
        inside = (x > left) & (x < right) & (y > top) & (y < bottom)
        is_candidate = inside.any(0) | ~inside.any(1, keepdim=True)
        ious = self.iou_calculator(truth, pred_instances.bboxes) * is_candidate
        distance = torch.hypot((x - (left + right) / 2) / across, (y - (top + bottom) / 2) / down)
        cost = (
            _class_cost(pred_instances.scores, gt_instances.labels, ious)
            - self.iou_weight * (ious + 1e-7).log()
            + 10 ** (distance - self.soft_center_radius)
        ).where(is_candidate, torch.inf)

        # A box takes as many of its cheapest points as its best IoUs add up to.
        most = min(self.topk, len(priors))
        counts = ious.topk(most).values.sum(1, keepdim=True).int().clamp(min=1)
        is_taken = torch.arange(most, device=counts.device) < counts
        cheapest = cost.topk(most, largest=False).indices
        takers, taker = torch.zeros_like(inside).scatter_(1, cheapest, is_taken), cost.argmin(0)
        wanted = takers.sum(0)
        owner = taker.where(wanted > 1, takers.max(0).indices)
        is_positive = wanted > 0
        return AssignResult(
            len(truth),
            (owner + 1) * is_positive,
            ious.gather(0, owner[None])[0] * is_positive,
            gt_instances.labels[owner].where(is_positive, -1),
        )


def _class_cost(logits: Tensor, labels: Tensor, ious: Tensor) -> Tensor:
    """Return the (G, M) quality focal loss that each point would have if it learnt each box."""
    as_background = F.softplus(logits) * logits.sigmoid().square()
    own = logits.T[labels]
    as_object = (F.softplus(own) - own * ious) * (ious - own.sigmoid()).square()
    return as_background.sum(1) - as_background.T[labels] + as_object
