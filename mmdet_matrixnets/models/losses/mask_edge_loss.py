"""The thesis's Mask Edge Loss."""

import math

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class MaskEdgeLoss(nn.Module):
    """Pixel cross-entropy that weighs a mask's contour more.

    It replaces ``CrossEntropyLoss(use_mask=True)``, the ``loss_mask`` of MMDetection's R-CNNs.

    A pixel weighs ``1 + edge_weight * edge``, scaled to a mean of 1 per mask. ``edge`` is the
    length of the target's gradient, blurred over 3 x 3 pixels and scaled to a maximum of 1.

    Args:
        edge_weight: 0 gives plain cross-entropy; 1 makes the contour count double.
        sigma: Of the Gaussian blur, in pixels of the target.
    """

    def __init__(
        self, edge_weight: float = 1.0, sigma: float = 1.0, loss_weight: float = 1.0
    ) -> None:
        super().__init__()
        if edge_weight < 0:
            raise ValueError(f"edge_weight must not be negative, got {edge_weight}")
        if not sigma > 0:
            raise ValueError(f"sigma must be positive, got {sigma}")
        self.edge_weight = edge_weight
        self.sigma = sigma
        self.loss_weight = loss_weight

    def forward(self, pred: Tensor, target: Tensor, label: Tensor | None = None) -> Tensor:
        """Return the mean over masks and pixels, which is 0 for no masks.

        Args:
            pred: (N, K, H, W) logits, or (N, H, W) without ``label``.
            target: (N, H, W), from 0 to 1.
            label: (N,) the channel of each mask.
        """
        if label is not None:
            pred = pred[torch.arange(len(pred), device=pred.device), label]
        if not len(pred):
            return pred.float().sum()
        target = target.float()
        with torch.autocast(pred.device.type, enabled=False):
            weight = self._weigh(target)
            loss = F.binary_cross_entropy_with_logits(pred.float(), target, weight)
        return self.loss_weight * loss

    def _weigh(self, target: Tensor) -> Tensor:
        # Repeating the border keeps the frame of the RoI from counting as a contour.
        padded = F.pad(target, (1, 1, 1, 1), mode="replicate")
        across = padded[:, 1:-1, 2:] - padded[:, 1:-1, :-2]
        down = padded[:, 2:, 1:-1] - padded[:, :-2, 1:-1]
        edge = _blur(torch.hypot(across, down), self.sigma)
        weight = 1 + self.edge_weight * edge / edge.amax((1, 2), keepdim=True).clamp(min=1e-6)
        return weight / weight.mean((1, 2), keepdim=True)


def _blur(x: Tensor, sigma: float) -> Tensor:
    """Apply a 3 x 3 Gaussian to (N, H, W) maps, which are mirrored at their borders."""
    side = math.exp(-0.5 / sigma**2)
    x = F.pad(x, (1, 1, 1, 1), mode="reflect")
    x = x[:, 1:-1] + side * (x[:, :-2] + x[:, 2:])
    return (x[..., 1:-1] + side * (x[..., :-2] + x[..., 2:])) / (1 + 2 * side) ** 2
