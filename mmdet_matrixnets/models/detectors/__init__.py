from .layout_check import check_layout
from .matrix_detector import MatrixDetector, MatrixTwoStageDetector
from .tta import SoftNMSTTAModel

__all__ = ["MatrixDetector", "MatrixTwoStageDetector", "SoftNMSTTAModel", "check_layout"]
