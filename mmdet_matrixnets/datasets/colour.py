"""Tell colour photographs from scans and the pictures of sensors."""

import os
from statistics import median

import numpy as np

from .images import read_image
from .split import Split

_SAMPLED_IMAGES, _SAMPLED_PIXELS = 12, 50_000_000
# The mean gap between a pixel's highest and lowest channel. Scans and sensors stay below it.
_LEAST_CHROMA = 10
GREY_WEIGHTS = np.array([0.114, 0.587, 0.299])  # Of blue, green and red.


def is_in_colour(split: Split) -> bool:
    """Whether most of a sample of the images have more than a trace of colour."""
    # `analyze` needs only the labels, so the images may be absent.
    if not (paths := list(filter(os.path.isfile, split.image_paths()))):
        return True
    pixels = median(image["height"] * image["width"] for image in split.coco.images)
    count = int(np.clip(_SAMPLED_PIXELS // pixels, 1, _SAMPLED_IMAGES))
    images = map(read_image, paths[:: 1 + len(paths) // count])
    return median(np.ptp(image[::8, ::8], axis=2).mean() for image in images) > _LEAST_CHROMA
