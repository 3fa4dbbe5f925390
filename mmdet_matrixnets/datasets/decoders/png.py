"""PNG files."""

import contextlib
import struct
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from PIL import PngImagePlugin

from . import pillow
from .bands import merge_bands
from .header import Header, ends_with, read_all
from .orientation import find_orientation

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_ENDING = b"IEND\xaeB`\x82"
_DEPTH_OFFSET = 24


def read_header(file: BinaryIO) -> Header:
    """Describe a PNG file."""
    image = PngImagePlugin.PngImageFile(file)
    file.seek(_DEPTH_OFFSET)
    deep = file.read(1) == b"\x10"

    def decode() -> np.ndarray:
        _check_sums(file)
        if not deep:
            return pillow.decode(image)
        import imagecodecs  # Pillow would keep 8 bits of 16-bit colour.

        return merge_bands(imagecodecs.png_decode(read_all(file)))

    return Header(image.size, _orientation(file), decode, ends_with(file, _ENDING), deep)


def _chunks(file: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Yield each chunk's type and length, with the file at the start of its data."""
    position = file.seek(len(SIGNATURE))
    while len(start := file.read(8)) == 8:
        length, kind = struct.unpack(">I4s", start)
        if kind == b"IEND" or not kind.isalpha():
            return
        yield kind, length
        position = file.seek(position + 12 + length)


def _orientation(file: BinaryIO) -> int:
    """Look after the pixels too, where Pillow gets only by decoding them."""
    stream = PngImagePlugin.PngStream(file)
    for kind, length in _chunks(file):
        if kind in (b"eXIf", b"tEXt", b"zTXt", b"iTXt"):
            stream.call(kind, file.tell(), length)
    info = stream.im_info
    exif = info.get("exif")
    if not isinstance(exif, bytes):
        # ImageMagick writes three lines of heading, and then hexadecimal digits.
        digits = info.get("Raw profile type exif", "").split("\n", 3)[-1]
        exif = None
        with contextlib.suppress(ValueError):
            exif = bytes.fromhex(digits)
    return find_orientation(exif, info.get("XML:com.adobe.xmp"))


def _check_sums(file: BinaryIO) -> None:
    """Refuse damaged pixel data, from which Pillow may decode a wrong picture."""
    for kind, length in _chunks(file):
        if kind == b"IDAT":
            crc = zlib.crc32(file.read(length), zlib.crc32(kind))
            if file.read(4) != crc.to_bytes(4, "big"):
                raise ValueError("it is truncated or damaged")
