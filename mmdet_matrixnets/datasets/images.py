"""The one reader of image files. docs/pixels.md says what it makes of each kind."""

from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np
from PIL import Image, ImageFile

from .decoders import count_pages, open_image, pillow, read_header, refusing, tiff
from .decoders.bands import is_alpha
from .decoders.header import MAX_PIXELS, Header, check_size
from .decoders.orientation import SIDEWAYS, TAG, turn_upright
from .listing import SUFFIXES, UNSUPPORTED_SUFFIXES, list_files
from .pixel_range import PixelRange, fit_pixel_range, to_bytes

__all__ = [
    "MAX_PIXELS",
    "SUFFIXES",
    "UNSUPPORTED_SUFFIXES",
    "PixelRange",
    "check_size",
    "count_pages",
    "fit_pixel_range",
    "list_files",
    "measure_image",
    "pixels_of",
    "read_image",
    "read_pixels",
    "to_bytes",
]


def read_image(
    path: str | Path, pixel_range: Sequence[float] | None = None, page: int = 0
) -> np.ndarray:
    """Return an image as a viewer shows it: upright, on white, as (H, W, 3) BGR bytes.

    Args:
        pixel_range: The values of a deep image that become 0 and 255; see :func:`to_bytes`.
        page: A TIFF's page, from 0 to below :func:`count_pages`.

    Raises:
        InputError: If the file is missing, damaged, not an image, or past the limits.
    """
    with open_image(path, page) as header:
        pixels = _upright(header)
    if header.inverted and pixel_range is None:
        # The bit depth shows in the values as they were stored.
        image = to_bytes(np.invert(pixels, out=pixels))
        return np.invert(image, out=image)
    return to_bytes(pixels, pixel_range)


def read_pixels(path: str | Path, page: int = 0) -> np.ndarray:
    """Return an image upright and on white, in its own dtype, as (H, W) or (H, W, 3) BGR."""
    with open_image(path, page) as header:
        return _upright(header)


def pixels_of(image: Image.Image) -> np.ndarray:
    """Return what :func:`read_pixels` would, for the current frame of one of Pillow's images.

    Pillow keeps only 8 bits of deep colour, so an image that it has not loaded yet is read from
    its file.
    """
    name = getattr(image, "filename", None) or "the image"
    check_size(name, *image.size)
    with refusing(name):
        if header := _unloaded_header(image):
            return _upright(header)
        image.load()
        orientation = image.getexif().get(TAG, 1)
        is_tiff_with_alpha = image.format == "TIFF" and image.mode in ("RGBA", "LA")
        if is_tiff_with_alpha and not is_alpha(np.asarray(image.getchannel("A"))):
            image = image.convert(image.mode.removesuffix("A"))
        return turn_upright(pillow.to_array(image), orientation)


def measure_image(path: str | Path) -> tuple[int, int]:
    """Return the upright (width, height) of the first page, and refuse a truncated file.

    A JPEG or PNG file that ends as its format should is not decoded, so damage in its middle is
    found only by reading it. Any other file is refused here if :func:`read_image` would refuse it.
    """
    with open_image(path) as header:
        if not header.complete:
            header.decode()
    return header.size[::-1] if header.orientation in SIDEWAYS else header.size


def _upright(header: Header) -> np.ndarray:
    return turn_upright(header.decode(), header.orientation)


def _unloaded_header(image: Image.Image) -> Header | None:
    """Describe the file of an image that may be deep, unless its pixels may have been edited."""
    if not (isinstance(image, ImageFile.ImageFile) and image.tile and image.fp):
        return None
    file = cast(BinaryIO, image.fp)
    if image.format == "TIFF":
        return tiff.read_directory(file, image.tell())
    if image.format in ("PNG", "PPM", "JPEG2000") and image.tell() == 0:
        return read_header(file)
    return None
