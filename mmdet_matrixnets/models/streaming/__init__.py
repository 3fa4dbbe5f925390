"""Run a network over a large image in bands, without seams and in little memory."""

from .bands import Band, join
from .large_image import (
    LARGE_PIXELS,
    LargeImage,
    cap_growth,
    check_whole,
    limit_whole_inputs,
    with_higher_caps,
)

__all__ = [
    "LARGE_PIXELS",
    "Band",
    "LargeImage",
    "cap_growth",
    "check_whole",
    "join",
    "limit_whole_inputs",
    "with_higher_caps",
]
