"""CornerNet's focal loss, from logits."""

import torch
import torch.nn.functional as F
from mmdet.models.losses import GaussianFocalLoss, weight_reduce_loss
from mmdet.registry import MODELS
from torch import Tensor


@MODELS.register_module()
class LogitGaussianFocalLoss(GaussianFocalLoss):
    """``GaussianFocalLoss`` on logits, in fp32.

    Probabilities have to be clamped before their logarithm is taken, which stops the gradient of
    the worst mistakes, and in half precision the upper clamp rounds to 1. Logits need no clamp.
    """

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: Tensor | float | None = None,
    ) -> Tensor:
        """Compare logits with a heatmap of the same shape, whose positives are exactly 1."""
        positive = target == 1
        # The logit of the wrong answer, which lets one formula serve both kinds of cell.
        wrong = pred.float() * torch.where(positive, -1.0, 1.0)
        scale = torch.where(positive, self.pos_weight, self.neg_weight * (1 - target) ** self.gamma)
        loss = scale * wrong.sigmoid() ** self.alpha * F.softplus(wrong)
        return self.loss_weight * weight_reduce_loss(loss, weight, self.reduction, avg_factor)
