"""CornerNet's focal loss, from logits."""

from typing import Any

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
        scale = torch.where(positive, self.pos_weight, self.neg_weight * (1 - target) ** self.gamma)
        loss = _Focal.apply(pred.float(), positive, scale, self.alpha)
        return self.loss_weight * weight_reduce_loss(loss, weight, self.reduction, avg_factor)


class _Focal(torch.autograd.Function):
    """Keeps one map for the gradient, where autograd would keep six."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, positive: Tensor, scale: Tensor, power: float) -> Tensor:
        # The logit of the wrong answer, which lets one formula serve both kinds of cell.
        wrong = torch.where(positive, -logits, logits)
        miss, entropy = wrong.sigmoid(), F.softplus(wrong)
        factor = miss.pow(power).mul_(scale)
        slope = wrong.neg_().sigmoid_().mul_(entropy).mul_(power).add_(miss).mul_(factor)
        ctx.save_for_backward(torch.where(positive, -slope, slope))
        return entropy.mul_(factor)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        return grad * ctx.saved_tensors[0], None, None, None
