"""Pillow's images as arrays, and the formats that Pillow opens: BMP, AVIF, GIF, JP2 and PPM.

Files are opened by their plugin's class. ``Image.open`` would apply Pillow's global limit on size,
and would hand some other formats to external programs.
"""

from typing import BinaryIO

import cv2
import numpy as np
from PIL import (
    AvifImagePlugin,
    BmpImagePlugin,
    GifImagePlugin,
    Image,
    ImageFile,
    Jpeg2KImagePlugin,
    PpmImagePlugin,
)

from .bands import merge_bands, strips
from .header import TRUNCATED, Header, read_all
from .orientation import find_orientation


class _FirstGifFrame(GifImagePlugin.GifImageFile):
    """Prepares no second frame, for which Pillow would apply its limit on size."""

    disposal_method = property(lambda self: 0, lambda self, value: None)  # type: ignore[assignment]


_PLUGINS = (
    AvifImagePlugin.AvifImageFile,
    BmpImagePlugin.BmpImageFile,
    _FirstGifFrame,
    Jpeg2KImagePlugin.Jpeg2KImageFile,
    PpmImagePlugin.PpmImageFile,
)


def read_header(file: BinaryIO, start: bytes) -> Header:
    """Describe a file that begins with the 16 bytes ``start``."""
    image = open_file(file, start)
    orientation = find_orientation(image.info.get("exif"), image.info.get("xmp"))
    # Pillow would keep 8 bits of deep colour, and rescale deep grey.
    if image.format == "JPEG2000" and _is_deep_jpeg2000(file):
        return Header(image.size, orientation, lambda: _decode_deep_jpeg2000(file), deep=True)
    if image.format == "PPM" and _is_deep_ppm(image):
        return Header(image.size, orientation, lambda: _decode_deep_ppm(file), deep=True)
    return Header(image.size, orientation, lambda: decode(image), deep=_is_deep(image))


def decode(image: ImageFile.ImageFile) -> np.ndarray:
    """Return :func:`to_array` of an image, and free Pillow's copy. The file stays open."""
    try:
        return to_array(image)
    finally:
        image.fp = None
        Image.Image.close(image)


def to_array(image: Image.Image) -> np.ndarray:
    """Return an image's pixels on white, in their own dtype, as (H, W) or (H, W, 3) BGR."""
    image.load()
    if _is_deep(image):
        pixels = np.asarray(image)
        return pixels.astype(pixels.dtype.newbyteorder("="))
    width, height = image.size
    grey = image.mode in ("1", "L", "LA", "La")
    pixels = np.empty((height, width) if grey else (height, width, 3), np.uint8)
    for rows in strips(height, width):
        strip = _on_white(image.crop((0, rows.start, width, rows.stop)), "L" if grey else "RGB")
        content = strip.tobytes("raw", "L" if grey else "BGR")
        pixels[rows] = np.frombuffer(content, np.uint8).reshape(pixels[rows].shape)
    return pixels


def _on_white(image: Image.Image, mode: str) -> Image.Image:
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def open_file(file: BinaryIO, start: bytes) -> ImageFile.ImageFile:
    """Open a file of one of these formats, which begins with the 16 bytes ``start``."""
    for plugin in _PLUGINS:
        _, accepts = Image.OPEN[str(plugin.format)]
        if accepts and accepts(start):
            return plugin(file)
    raise ValueError("it is in HEIC format" if start[4:11] == b"ftyphei" else "it is not an image")


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _is_deep_jpeg2000(file: BinaryIO) -> bool:
    file.seek(0)
    start = file.read(4096)
    # The depth less one is in the ihdr box or, in a bare codestream, in the SIZ segment.
    depth = start[42] if start.startswith(b"\xff\x4f") else start[start.index(b"ihdr") + 14]
    return 8 <= depth & 0x7F < 0x7F


def _decode_deep_jpeg2000(file: BinaryIO) -> np.ndarray:
    import imagecodecs

    return merge_bands(imagecodecs.jpeg2k_decode(read_all(file)))


def _is_deep_ppm(image: ImageFile.ImageFile) -> bool:
    arguments = image.tile[0].args  # They end with the file's maximum, unless that is usual.
    return image.mode == "I" or (isinstance(arguments, tuple) and arguments[-1] > 255)


def _decode_deep_ppm(file: BinaryIO) -> np.ndarray:
    pixels = cv2.imdecode(np.frombuffer(read_all(file), np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError(TRUNCATED)
    return pixels
