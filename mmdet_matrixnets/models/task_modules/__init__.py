"""Anchors, targets and decoding: the parts of a head that have no parameters."""

from .anchor_generator import MatrixAnchorGenerator

__all__ = ["MatrixAnchorGenerator"]
