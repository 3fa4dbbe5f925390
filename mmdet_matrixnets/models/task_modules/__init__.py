"""Anchors, targets and decoding: the parts of a head that have no parameters."""

from .anchor_generator import MatrixAnchorGenerator
from .atss_assigner import MatrixATSSAssigner

__all__ = ["MatrixATSSAssigner", "MatrixAnchorGenerator"]
