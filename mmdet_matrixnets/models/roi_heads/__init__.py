from .matrix_roi_extractor import MatrixRoIExtractor
from .matrix_roi_head import MatrixRoIHead

__all__ = ["MatrixRoIExtractor", "MatrixRoIHead"]
