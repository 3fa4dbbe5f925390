"""Using a trained model from Python."""

from .. import register  # noqa: F401
from .detections import Detections
from .detector import Detector

__all__ = ["Detections", "Detector"]
