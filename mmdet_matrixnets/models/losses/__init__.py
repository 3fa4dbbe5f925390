from .logit_gaussian_focal_loss import LogitGaussianFocalLoss

__all__ = ["LogitGaussianFocalLoss"]
