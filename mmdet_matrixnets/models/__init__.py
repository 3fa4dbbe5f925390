"""Model components, arranged as in ``mmdet.models``."""

from .backbones import FrozenViTBackbone, PreNormResNet, TimmBackbone
from .decoding import decoding_of
from .dense_heads import (
    XAlignedHead,
    XCenterHead,
    XCornerHead,
    XGFLHead,
    XRetinaHead,
    XRPNHead,
    XRTMDetHead,
)
from .detectors import (
    MatrixDetector,
    MatrixMaskDetector,
    MatrixTwoStageDetector,
    SoftNMSTTAModel,
    check_layout,
)
from .layers import CellNorm
from .losses import LogitGaussianFocalLoss, MaskEdgeLoss
from .necks import CascadedFPN, MatrixNeck
from .roi_heads import MatrixRoIExtractor, MatrixRoIHead
from .task_modules import (
    MatrixAnchorGenerator,
    MatrixATSSAssigner,
    MatrixPointGenerator,
    MatrixSoftLabelAssigner,
)

__all__ = [
    "CascadedFPN",
    "CellNorm",
    "FrozenViTBackbone",
    "LogitGaussianFocalLoss",
    "MaskEdgeLoss",
    "MatrixATSSAssigner",
    "MatrixAnchorGenerator",
    "MatrixDetector",
    "MatrixMaskDetector",
    "MatrixNeck",
    "MatrixPointGenerator",
    "MatrixRoIExtractor",
    "MatrixRoIHead",
    "MatrixSoftLabelAssigner",
    "MatrixTwoStageDetector",
    "PreNormResNet",
    "SoftNMSTTAModel",
    "TimmBackbone",
    "XAlignedHead",
    "XCenterHead",
    "XCornerHead",
    "XGFLHead",
    "XRPNHead",
    "XRTMDetHead",
    "XRetinaHead",
    "check_layout",
    "decoding_of",
]
