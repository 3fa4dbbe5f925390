"""Labelled masks that are drawn only at the size, and in the window, where they are needed."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from mmcv.image import rescale_size
from mmdet.structures.mask import BitmapMasks
from pycocotools import mask as mask_utils

from .coverage import THIN_SHARE, coverage, to_window
from .outlines import compress, encode_polygons


def draw_mask(mask: list | dict, window: Sequence[float], size: Sequence[int]) -> np.ndarray:
    """Draw polygons or run lengths within an (x1, y1, x2, y2), as (height, width) of 0 and 1."""
    if not (mask and isinstance(mask, list)):
        return (coverage(mask, window, size) >= 0.5).view(np.uint8)
    polygons = [to_window(polygon, window, size).ravel().tolist() for polygon in mask]
    return mask_utils.decode(encode_polygons(polygons, size))


def draw_target(mask: list | dict, window: Sequence[float], size: Sequence[int]) -> np.ndarray:
    """Draw a mask for a mask head to learn, as (height, width) from 0 to 1.

    Whole pixels would misstate the width of a thin object, so it gets the share of each pixel that
    it covers. That takes several times as long.
    """
    if isinstance(mask, list) and (drawn := draw_mask(mask, window, size)).mean() > THIN_SHARE:
        return drawn
    return coverage(mask, window, size)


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

    def run_lengths(self) -> list[dict]:
        """Return each mask in COCO's compressed form, at the size at which it was labelled."""
        return [
            encode_polygons(each, self.labelled_shape) if isinstance(each, list) else compress(each)
            for each in self.sources
        ]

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
