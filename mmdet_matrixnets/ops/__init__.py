"""Compiled ops for the CPU and CUDA. They depend on PyTorch alone."""

from .nms import batched_soft_nms, soft_nms

__all__ = ["batched_soft_nms", "soft_nms"]
