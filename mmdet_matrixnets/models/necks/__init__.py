from .cascaded_fpn import CascadedFPN
from .matrix_neck import MatrixNeck

__all__ = ["CascadedFPN", "MatrixNeck"]
