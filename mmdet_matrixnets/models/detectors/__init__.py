from .layout_check import check_layout
from .mask_detector import MatrixMaskDetector
from .matrix_detector import MatrixDetector, MatrixTwoStageDetector
from .tta import SoftNMSTTAModel

__all__ = [
    "MatrixDetector",
    "MatrixMaskDetector",
    "MatrixTwoStageDetector",
    "SoftNMSTTAModel",
    "check_layout",
]
