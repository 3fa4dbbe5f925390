"""Model components, arranged as in ``mmdet.models``."""

from .backbones import PreNormResNet
from .dense_heads import XCornerHead
from .detectors import MatrixDetector
from .layers import CellNorm, Tower
from .losses import LogitGaussianFocalLoss
from .necks import CascadedFPN, MatrixNeck

__all__ = [
    "CascadedFPN",
    "CellNorm",
    "LogitGaussianFocalLoss",
    "MatrixDetector",
    "MatrixNeck",
    "PreNormResNet",
    "Tower",
    "XCornerHead",
]
