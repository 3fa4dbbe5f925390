"""JPEG files.

libjpeg decodes what it can of a damaged file, and only warns. Pillow hides the warnings and OpenCV
prints them, while simplejpeg raises the first, so that damage can be told from a harmless oddity.
"""

import re
import struct
from typing import BinaryIO, NamedTuple

import numpy as np
import simplejpeg
from PIL import Image

from . import pillow
from .header import TRUNCATED, Header, ends_with, read_all
from .orientation import find_orientation

SIGNATURE = b"\xff\xd8\xff"
_START, _END = b"\xff\xd8", b"\xff\xd9"
_SCAN, _APP0, _APP1, _ADOBE, _COMMENT = 0xDA, 0xE0, 0xE1, 0xEE, 0xFE
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MODES = {1: ("L", "L"), 3: ("RGB", "RGB"), 4: ("CMYK", "CMYK;I")}
_SEQUENTIAL = (0xC0, 0xC1)
_METADATA = {*range(_APP1, 0xF0), _COMMENT} - {_ADOBE}
_WITHOUT_CONTENT = {0x00, 0x01, 0xFF, *range(0xD0, 0xDA)}
_DAMAGE = re.compile(r"premature end|bad \w+ code|instead of RST", re.IGNORECASE)
_SCAN_HEADER = re.compile(rb"\xff\xda\x00([\x08\x0a\x0c\x0e])")
_ZEROS = bytes(256)
_FEW_BYTES = 32


class _Segment(NamedTuple):
    marker: int
    content: bytes


def read_header(file: BinaryIO) -> Header:
    """Describe a JPEG file."""
    segments = _segments(file)
    frame = next((s.content for s in segments if s.marker in _FRAMES), None)
    if frame is None or len(frame) < 6 or frame[5] not in _MODES:
        raise ValueError("its header is damaged")
    bits, height, width, bands = struct.unpack_from(">BHHB", frame)
    if bits != 8:
        raise ValueError(f"it is a {bits}-bit JPEG, and only PNG, TIFF and JP2 may be that deep")
    notes = [s.content for s in segments if s.marker == _APP1]
    exif = next((note for note in notes if note.startswith(b"Exif\0\0")), None)
    xmp = next((note for note in notes if note.startswith(b"http://ns.adobe.com/xap/")), None)
    size, orientation = (width, height), find_orientation(exif, xmp)
    return Header(size, orientation, lambda: _decode(file, size, bands), ends_with(file, _END))


def _segments(file: BinaryIO) -> list[_Segment]:
    """Read up to the first scan's data, skipping any bytes between segments as libjpeg does."""
    file.seek(len(_START))
    segments, previous = [], b""
    while byte := file.read(1):
        if previous == b"\xff" and byte[0] not in _WITHOUT_CONTENT:
            length = int.from_bytes(file.read(2), "big")
            segments.append(_Segment(byte[0], file.read(max(0, length - 2))))
            if byte[0] == _SCAN:
                return segments
        previous = byte
    raise ValueError(TRUNCATED)


def _decode(file: BinaryIO, size: tuple[int, int], bands: int) -> np.ndarray:
    if bands in (1, 3):
        try:
            pixels = simplejpeg.decode_jpeg(read_all(file), "GRAY" if bands == 1 else "BGR")
            return pixels[..., 0] if bands == 1 else pixels
        except ValueError:
            pass
    # What remains drew a warning, or is in CMYK, or has a subsampling that simplejpeg lacks.
    # Pillow's codec is called without its plugin, which applies a global limit on size.
    mode, stored_mode = _MODES[bands]
    image = Image.frombytes(mode, size, _checked(file, bands), "jpeg", stored_mode, "")
    return pillow.to_array(image)


def _checked(file: BinaryIO, bands: int) -> bytes:
    """Return a file's picture without its harmless oddities, and refuse it if it is damaged."""
    header = _plain_header(_segments(file))
    scans, end, _ = file.read().partition(_END)
    # Some encoders drop their last few bits, and others the end marker.
    if end:
        scans += bytes(_FEW_BYTES)
    elif _warning(header, scans):
        raise ValueError(TRUNCATED)
    content = b"".join((header, scans, _END))
    if _count_coefficients(content) < 64 * bands or _is_damaged(header, scans):
        raise ValueError("part of its picture is missing or damaged")
    return content


def _plain_header(segments: list[_Segment]) -> bytes:
    """Leave out all that draws a harmless warning, which would hide any later one."""
    sequential = any(segment.marker in _SEQUENTIAL for segment in segments)
    parts = [_START]
    for marker, content in segments:
        if marker == _APP0 and content.startswith(b"JFIF\0"):
            content = b"JFIF\0\1\1" + content[7:]  # A version that libjpeg knows.
        elif marker == _SCAN and sequential:
            content = content[:-3] + b"\0\x3f\0"  # Some phones misstate these constants.
        if marker not in _METADATA:
            parts += [struct.pack(">BBH", 0xFF, marker, len(content) + 2), content]
    return b"".join(parts)


def _count_coefficients(content: bytes) -> int:
    """Count the coefficients, of 64 in each band, that some scan gives down to their last bit."""
    count = 0
    for match in _SCAN_HEADER.finditer(content):
        scan = content[match.end() : match.end() + match[1][0] - 2]
        first, last, bits = scan[-3:]
        if not bits & 0x0F:
            count += scan[0] * (last + 1 - first)
    return count


def _is_damaged(header: bytes, scans: bytes) -> bool:
    """Whether part of the picture is lost, or is zeros, as an interrupted copy leaves it.

    Zeros are valid codes, so libjpeg may notice only that bytes are left over, as it does of a
    camera's padding. But a picture does not need its padding.
    """
    warning = _warning(header, scans)
    left_over = re.search(r"(\d+) extraneous bytes before marker 0x(..)", warning)
    if not left_over:
        return bool(_DAMAGE.search(warning))
    count, is_at_end = int(left_over[1]), left_over[2] == "d9"
    if is_at_end and "instead of RST" in _warning(header, scans[:-count]):
        return True
    # A flat picture has true runs of zeros, but leaves few bytes over.
    if count <= _FEW_BYTES * (1 + is_at_end) or _ZEROS not in scans:
        return False
    before_zeros = scans[: scans.index(_ZEROS) + _FEW_BYTES]
    return not is_at_end or bool(_DAMAGE.search(_warning(header, before_zeros)))


def _warning(header: bytes, scans: bytes) -> str:
    """Return libjpeg's first complaint, from decoding at the smallest scale."""
    content = b"".join((header, scans, _END))
    try:
        is_cmyk = simplejpeg.decode_jpeg_header(content)[2] in ("CMYK", "YCCK")
        simplejpeg.decode_jpeg(content, "CMYK" if is_cmyk else "GRAY", min_height=1, min_width=1)
    except ValueError as error:
        return str(error)
    return ""
