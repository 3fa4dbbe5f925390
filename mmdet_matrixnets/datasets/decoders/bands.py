"""Reduce the bands that a file stores to grey or BGR, on white."""

from collections.abc import Iterator

import cv2
import numpy as np

_STRIP_PIXELS = 1 << 19


def strips(height: int, width: int) -> Iterator[slice]:
    """Divide an image's rows, so that the temporary arrays of a conversion stay small."""
    step = max(1, _STRIP_PIXELS // max(1, width))
    return (slice(top, min(top + step, height)) for top in range(0, height, step))


def is_alpha(band: np.ndarray) -> bool:
    """Whether a TIFF's extra band holds opacity, whatever the file calls it.

    Libraries label any fourth band as alpha, be it infrared or depth. A true one is fully opaque
    over much of what it shows, while a measurement seldom saturates.
    """
    return bool(4 * np.count_nonzero(band == _opaque(band.dtype)) > np.count_nonzero(band))


def merge_bands(bands: np.ndarray, premultiplied: bool = False) -> np.ndarray:
    """Return (H, W) grey or (H, W, 3) BGR for (H, W) grey or (H, W, C) grey or RGB.

    A second or fourth band is alpha. The argument may be overwritten.
    """
    bands = np.atleast_3d(bands)
    height, width, count = bands.shape
    if count == 1:
        return bands[..., 0]
    in_place = count == 3 and bands.flags.c_contiguous
    merged = bands if in_place else np.empty((height, width, 3 if count > 2 else 1), bands.dtype)
    for rows in strips(height, width):
        colour = bands[rows] if count == 3 else _on_white(bands[rows], premultiplied)
        if count > 2 and bands.dtype in (np.uint8, np.uint16):
            cv2.cvtColor(colour, cv2.COLOR_RGB2BGR, dst=merged[rows])
        else:
            merged[rows] = colour[..., ::-1]
    return merged if count > 2 else merged[..., 0]


def _on_white(bands: np.ndarray, premultiplied: bool) -> np.ndarray:
    colour, alpha, white = bands[..., :-1], bands[..., -1:], _opaque(bands.dtype)
    if (alpha == white).all():
        return colour
    opacity = alpha / white
    blend = (colour if premultiplied else colour * opacity) + white * (1 - opacity)
    return (blend if bands.dtype.kind == "f" else blend.round().clip(max=white)).astype(bands.dtype)


def _opaque(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "f" else np.iinfo(dtype).max
