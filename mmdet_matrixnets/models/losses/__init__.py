from .logit_gaussian_focal_loss import LogitGaussianFocalLoss
from .mask_edge_loss import MaskEdgeLoss

__all__ = ["LogitGaussianFocalLoss", "MaskEdgeLoss"]
