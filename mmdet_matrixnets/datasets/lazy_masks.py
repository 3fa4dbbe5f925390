"""Labelled masks that are drawn only at the size, and in the window, where they are needed."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from mmcv.image import rescale_size
from mmdet.structures.mask import BitmapMasks
from pycocotools import mask as mask_utils

from .run_lengths import decode


def draw_mask(mask: list | dict, window: Sequence[float], size: Sequence[int]) -> np.ndarray:
    """Draw polygons or run lengths within an (x1, y1, x2, y2), as (height, width) of 0 and 1."""
    height, width = size
    start = np.array(window[:2], float)
    scale = np.array([width, height]) / np.maximum(np.array(window[2:]) - start, 1e-6)
    if isinstance(mask, list):
        polygons = [((np.reshape(p, (-1, 2)) - start) * scale).ravel().tolist() for p in mask]
        if not polygons:
            return np.zeros((height, width), np.uint8)
        return mask_utils.decode(mask_utils.merge(mask_utils.frPyObjects(polygons, height, width)))
    pixels, x, y = decode(mask)
    if not pixels.size:
        return np.zeros((height, width), np.uint8)
    shift = (np.array([x, y]) + 0.5 - start) * scale - 0.5
    matrix = np.column_stack([np.diag(scale), shift])
    drawn = cv2.warpAffine(pixels.astype(np.uint8) * 255, matrix, (width, height))
    return (drawn > 127).view(np.uint8)


class LazyMasks(BitmapMasks):
    """``BitmapMasks`` that scale their polygons before they draw them.

    Args:
        sources: Each object's polygons or run lengths.
        shape: The (height, width) of the image that those were labelled on.
        size: That of the bitmaps.
    """

    def __init__(self, sources: list, shape: Sequence[int], size: Sequence[int]) -> None:
        self.sources = sources
        self.labelled_shape = shape
        self.height, self.width = size

    @cached_property
    def masks(self) -> np.ndarray:
        window, size = (0, 0, *self.labelled_shape[::-1]), (self.height, self.width)
        masks = np.empty((len(self), *size), np.uint8)
        for row, source in enumerate(self.sources):
            masks[row] = draw_mask(source, window, size)
        return masks

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, index: Any) -> "LazyMasks":
        rows = np.atleast_1d(np.arange(len(self))[index])
        chosen = [self.sources[row] for row in rows]
        return LazyMasks(chosen, self.labelled_shape, (self.height, self.width))

    def resize(self, out_shape: Sequence[int], interpolation: str = "nearest") -> "LazyMasks":
        return LazyMasks(self.sources, self.labelled_shape, out_shape[:2])

    def rescale(self, scale: Any, interpolation: str = "nearest") -> "LazyMasks":
        return self.resize(rescale_size((self.width, self.height), scale)[::-1])
