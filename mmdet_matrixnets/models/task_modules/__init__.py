"""Anchors, targets and decoding: the parts of a head that have no parameters."""

from .anchor_generator import MatrixAnchorGenerator
from .atss_assigner import MatrixATSSAssigner
from .point_generator import MatrixPointGenerator
from .soft_label_assigner import MatrixSoftLabelAssigner

__all__ = [
    "MatrixATSSAssigner",
    "MatrixAnchorGenerator",
    "MatrixPointGenerator",
    "MatrixSoftLabelAssigner",
]
