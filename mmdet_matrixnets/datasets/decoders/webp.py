"""WebP files. Pillow's plugin would apply its global limit on size."""

import struct
from typing import BinaryIO

import numpy as np

from .bands import merge_bands
from .header import TRUNCATED, Header, read_all
from .orientation import find_orientation

_FIRST_CHUNK = 12


def is_webp(start: bytes) -> bool:
    return start.startswith(b"RIFF") and start[8:12] == b"WEBP"


def read_header(file: BinaryIO) -> Header:
    """Describe a WebP file, or the first frame of an animation."""
    position, chunks = file.seek(_FIRST_CHUNK), dict[bytes, bytes]()
    while len(start := file.read(8)) == 8:
        kind, length = struct.unpack("<4sI", start)
        chunks.setdefault(kind, file.read(length if kind in (b"EXIF", b"XMP ") else 10))
        position = file.seek(position + 8 + length + length % 2)
    if not chunks:
        raise ValueError(TRUNCATED)

    def decode() -> np.ndarray:
        import imagecodecs

        return merge_bands(imagecodecs.webp_decode(read_all(file), index=0))

    orientation = find_orientation(chunks.get(b"EXIF"), chunks.get(b"XMP "))
    return Header(_size(*next(iter(chunks.items()))), orientation, decode)


def _size(kind: bytes, content: bytes) -> tuple[int, int]:
    """Read the (width, height) from the first chunk: extended, lossless or lossy."""
    start, bits, offset = {b"VP8X": (4, 24, 1), b"VP8L": (1, 14, 1), b"VP8 ": (6, 16, 0)}[kind]
    number = int.from_bytes(content[start:], "little")
    # The two top bits of a lossy picture's sides ask for scaling, which no viewer does.
    mask = (1 << (14 if kind == b"VP8 " else bits)) - 1
    return (number & mask) + offset, (number >> bits & mask) + offset
