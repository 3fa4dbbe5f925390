"""What a detector found, as objects, files and pictures. Nothing here imports PyTorch."""

from .detections import Detections

__all__ = ["Detections"]
