"""Compiled ops for the CPU and CUDA. They depend on PyTorch and torchvision alone."""

from .nms import batched_soft_nms, soft_nms
from .roi_align import matrix_roi_align

__all__ = ["batched_soft_nms", "matrix_roi_align", "soft_nms"]
