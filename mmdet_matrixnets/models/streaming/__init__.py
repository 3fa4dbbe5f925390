"""Run a network over a large image in bands, without seams and in little memory."""

from .bands import Band, join
from .large_image import LARGE_PIXELS, LargeImage, check_whole, with_higher_caps

__all__ = ["LARGE_PIXELS", "Band", "LargeImage", "check_whole", "join", "with_higher_caps"]
