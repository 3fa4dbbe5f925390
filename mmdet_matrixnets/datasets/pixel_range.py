"""Map deep pixels, which are all that are not bytes, to the bytes that a model takes."""

import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ..errors import InputError
from .decoders import open_image
from .decoders.bands import strips

# Cameras put 8, 10, 12 or 14 bits into 16, and seldom say so. For each depth's greatest value, this
# gives the one that becomes 255: a byte is widened to 16 bits by 257, and to others by a shift.
_WHITES = {2**bits - 1: 65535 if bits == 16 else 255 << (bits - 8) for bits in range(8, 33, 2)}
_USUAL_NO_DATA = (-99999, -32768, -32767, -9999, 32767)
_SHALLOW_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".avif")
_SAMPLED_IMAGES = 64
_SAMPLED_PIXELS = 1 << 19  # Of each image.


class PixelRange(NamedTuple):
    """The values that become 0 and 255."""

    low: float
    high: float


class _Sample(NamedTuple):
    path: str | Path
    dtype: np.dtype
    extent: PixelRange


def to_bytes(pixels: np.ndarray, pixel_range: Sequence[float] | None = None) -> np.ndarray:
    """Return (H, W, 3) BGR bytes for (H, W) or (H, W, 1) grey, or (H, W, 3) BGR, of any dtype.

    Bytes are kept as they are. Any other value becomes
    ``clip(round((value - low) * 255 / (high - low)), 0, 255)``, in float64 with halves rounded to
    even, and NaN becomes 0. With the range (0, 4080), 2048 becomes 128.

    Args:
        pixel_range: The pair (low, high). By default, :func:`guess_pixel_range` of these pixels.
    """
    shaped = pixels.ndim >= 2 and pixels.shape[2:] in ((), (1,), (3,))
    if not (shaped and pixels.size and pixels.dtype.kind in "buif"):
        raise InputError(
            "an image must be (H, W), (H, W, 1) or (H, W, 3) real numbers, "
            f"not {pixels.shape} {pixels.dtype}"
        )
    if pixels.dtype != np.uint8:
        chosen = guess_pixel_range(pixels) if pixel_range is None else _checked(pixel_range)
        pixels = _rescale(pixels, chosen)
    if pixels.shape[2:] == (3,):
        return np.ascontiguousarray(pixels)
    return cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)


def guess_pixel_range(pixels: np.ndarray) -> PixelRange:
    """Choose a range for one image, whatever its few brightest and darkest pixels hold.

    Integers from 0 to 65,535 get the least of 8, 10, 12, 14 and 16 bits that holds them. Other
    values get such a scale, or 0 to 1, if they span a quarter of it, and are stretched if not.
    """
    if pixels.dtype == bool:
        return PixelRange(0.0, 1.0)
    extent = _extent(pixels) or PixelRange(0.0, 0.0)
    is_float = pixels.dtype.kind == "f"
    return _choose(extent, is_float, least_share=0.25 if is_float or extent.high > 65535 else 0)


def fit_pixel_range(paths: Iterable[str | Path]) -> PixelRange | None:
    """Choose one range for a data set, from up to 64 of its deep images; None if it has none.

    That is the full scale of their bit depth if they span half of it, and else the values that
    they span. The order of the paths does not matter.

    Raises:
        InputError: If a file cannot be read, or images of different dtypes share no range.
    """
    samples = list(itertools.islice(_deep_samples(paths), _SAMPLED_IMAGES))
    if not samples:
        return None
    lows, highs = np.array([sample.extent for sample in samples]).T
    # A tenth of the frames may be faulty. They count unless they lie far outside the others.
    odd = (len(samples) + 5) // 10
    low, high = np.sort(lows)[odd], np.sort(highs)[-1 - odd]
    reach = 2 * (high - low) or math.inf
    extent = PixelRange(lows[lows >= low - reach].min(), highs[highs <= high + reach].max())
    fitted = _choose(extent, any(sample.dtype.kind == "f" for sample in samples), least_share=0.5)
    _check_shared(samples, fitted)
    return fitted


def _checked(pair: Sequence[float]) -> PixelRange:
    try:
        low, high = map(float, pair)
    except (TypeError, ValueError):
        low = high = math.nan
    if isinstance(pair, str) or not -math.inf < low < high < math.inf:
        raise InputError(f"a pixel range must be two numbers, the lower first, not {pair!r}")
    return PixelRange(low, high)


def _rescale(pixels: np.ndarray, pixel_range: PixelRange) -> np.ndarray:
    low, high = pixel_range
    result = np.empty(pixels.shape, np.uint8)
    for rows in strips(*pixels.shape[:2]):
        values = pixels[rows].astype(np.float64)
        # Clipping first gives the same bytes, and cannot overflow. fmax also replaces NaN.
        np.minimum(np.fmax(values, low, out=values), high, out=values)
        values -= low
        values *= 255
        values /= high - low
        result[rows] = np.rint(values, out=values)
    return result


def _choose(extent: PixelRange, is_float: bool, least_share: float) -> PixelRange:
    """Return the usual scale that holds an extent, if enough of it is used; else the extent."""
    low, high = map(float, extent)
    whites = {1: 1, **_WHITES} if is_float else _WHITES
    scale = next((float(white) for top, white in whites.items() if top >= high), high)
    if low >= 0 and (low == high or high - low >= least_share * scale):
        return PixelRange(0.0, scale)
    return PixelRange(low, high if high > low else 0.0)


def _extent(pixels: np.ndarray, has_no_data: bool = False) -> PixelRange | None:
    """Return the least and greatest value, but for hot and dead pixels; None if there is none."""
    step = math.ceil(math.sqrt(pixels.shape[0] * pixels.shape[1] / _SAMPLED_PIXELS))
    values = _measurements(pixels[::step, ::step].ravel(), has_no_data)
    if not values.size:
        return None
    bands = math.prod(pixels.shape[2:])
    outliers = min(max(32 * bands, values.size // 5000), values.size // 8)
    values.sort()
    return PixelRange(float(values[outliers]), float(values[-1 - outliers]))


def _measurements(values: np.ndarray, has_no_data: bool) -> np.ndarray:
    """Return a copy of flat values without those that mark missing data or transparency."""
    if values.dtype.kind == "f":
        values = values.astype(np.float64)
        keep = np.abs(values) < 1e30
    else:
        limits = np.iinfo(values.dtype)
        keep = values != limits.max
        if limits.min or has_no_data:
            keep &= values != limits.min
    if values.dtype.kind != "u":
        keep &= ~np.isin(values, _USUAL_NO_DATA)
    if values.dtype.itemsize > 1 and (white := values == np.uint16(65535)).any():
        # Bytes that were widened to 16 bits are multiples of 257, and their white is no marker.
        others = values[keep & ~white & (values != 0)]
        keep[white] = 2 * np.count_nonzero(others % 257 == 0) > others.size
    return values[keep]


def _deep_samples(paths: Iterable[str | Path]) -> Iterator[_Sample]:
    """Yield the deep images in a fixed random order. Of the others, only headers are read."""
    candidates = sorted(p for p in map(str, paths) if not p.lower().endswith(_SHALLOW_SUFFIXES))
    random.Random(0).shuffle(candidates)
    for path in candidates:
        with open_image(path) as header:
            if not header.deep:
                continue
            pixels = header.decode()
        if extent := _extent(pixels, header.has_no_data):
            yield _Sample(path, pixels.dtype, extent)


def _check_shared(samples: list[_Sample], fitted: PixelRange) -> None:
    """Refuse a range that shows the images of one dtype, and leaves all those of another blank."""
    varied = [sample for sample in samples if sample.extent.low < sample.extent.high]
    shown = {s.dtype: s for s in varied if np.ptp(_rescale(np.array([s.extent]), fitted)) >= 8}
    blank = next((sample for sample in varied if sample.dtype not in shown), None)
    if shown and blank:
        first, second = (
            f"{s.path} holds {s.dtype} from {s.extent.low:g} to {s.extent.high:g}"
            for s in (next(iter(shown.values())), blank)
        )
        raise InputError(f"{first}, but {second}. Save all deep images on one scale.")
