from .matrix_detector import MatrixDetector

__all__ = ["MatrixDetector"]
