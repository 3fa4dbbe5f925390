"""Using a trained model from Python."""

from .detections import Detections
from .detector import Detector

__all__ = ["Detections", "Detector"]
