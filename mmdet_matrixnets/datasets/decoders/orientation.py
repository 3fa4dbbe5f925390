"""Find and apply the EXIF orientation, a number from 1 (upright) to 8."""

import re
import struct

import cv2
import numpy as np

TAG = 0x0112
SIDEWAYS = (5, 6, 7, 8)
# The axes to reverse, after a sideways picture has been transposed, and OpenCV's code for that.
_FLIPS = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
_OPENCV_FLIPS = {(0,): 0, (1,): 1, (0, 1): -1}
_INTEGER_TYPES = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i"}


def find_orientation(exif: bytes | None, xmp: bytes | str | None) -> int:
    """Return the orientation that EXIF data states, else the one that XMP data states, else 1."""
    stated = _from_exif(exif.removeprefix(b"Exif\0\0")) if exif else None
    if stated is not None:
        return stated
    text = xmp.encode() if isinstance(xmp, str) else xmp or b""
    match = re.search(rb'tiff:Orientation(?:="|>)([1-8])', text)
    return int(match[1]) if match else 1


def _from_exif(exif: bytes) -> int | None:
    """Read the one tag. Pillow's parser reads them all, and warns of each that is damaged."""
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (start,) = struct.unpack_from(f"{order}I", exif, 4)
        (count,) = struct.unpack_from(f"{order}H", exif, start)
        for entry in range(start + 2, start + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(f"{order}HH", exif, entry)
            if tag == TAG and kind in _INTEGER_TYPES:
                return struct.unpack_from(order + _INTEGER_TYPES[kind], exif, entry + 8)[0]
    except struct.error:
        pass
    return None


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Return (H, W) or (H, W, 3) pixels upright and contiguous. The argument may be overwritten."""
    sideways, axes = orientation in SIDEWAYS, _FLIPS.get(orientation)
    if pixels.dtype != np.uint8:
        pixels = pixels.swapaxes(0, 1) if sideways else pixels
        return np.ascontiguousarray(pixels if axes is None else np.flip(pixels, axes))
    # OpenCV lacks some dtypes, but turns photographs several times faster than NumPy.
    pixels = cv2.transpose(pixels) if sideways else np.ascontiguousarray(pixels)
    return pixels if axes is None else cv2.flip(pixels, _OPENCV_FLIPS[axes], dst=pixels)
