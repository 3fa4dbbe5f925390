"""Turn image files into arrays. Formats are told by their content, not by their suffix.

Threads read images at once, so nothing here changes a library's settings or the warning filters.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from PIL import Image, PngImagePlugin

from ...errors import InputError
from . import jpeg, pillow, png, tiff, webp
from .header import Header, check_size


@contextlib.contextmanager
def open_image(path: str | Path, page: int = 0) -> Iterator[Header]:
    """Yield the header of a page that is within the limits. It can be decoded inside the block."""
    with refusing(path), open(path, "rb") as file:
        header = read_header(file, page)
        check_size(path, *header.size)
        yield header


def read_header(file: BinaryIO, page: int = 0) -> Header:
    """Describe a page of an open file, without decoding it."""
    start = _start(file)
    if start.startswith(tiff.SIGNATURES):
        return tiff.read_header(file, page)
    if page:
        raise ValueError(f"it has no page {page + 1}")
    if start.startswith(jpeg.SIGNATURE):
        return jpeg.read_header(file)
    if start.startswith(png.SIGNATURE):
        return png.read_header(file)
    if webp.is_webp(start):
        return webp.read_header(file)
    return pillow.read_header(file, start)


def open_exact(file: BinaryIO) -> Image.Image | None:
    """Open a PNG, TIFF, BMP or GIF file of a checked size with Pillow, which keeps its palette."""
    start = _start(file)
    if start.startswith(png.SIGNATURE):
        return PngImagePlugin.PngImageFile(file)
    if start.startswith(tiff.SIGNATURES):
        return tiff.open_with_pillow(file)
    return pillow.open_file(file, start) if start.startswith((b"BM", b"GIF")) else None


def count_pages(path: str | Path) -> int:
    """Return the number of a TIFF's pages, without thumbnails and pyramid levels; else 1."""
    with refusing(path), open(path, "rb") as file:
        return tiff.count_pages(file) if _start(file).startswith(tiff.SIGNATURES) else 1


@contextlib.contextmanager
def refusing(name: object) -> Iterator[None]:
    """Report a failure to read an image as an :class:`InputError` that names it."""
    try:
        yield
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(
            f"{name} is too large for Pillow, which reads this kind of file. "
            "Save it as a grey or RGB JPEG, PNG or TIFF."
        ) from None
    except Exception as error:  # On a damaged file, the parsers raise errors of every class.
        cause = str(getattr(error, "strerror", None) or error).rstrip(".") or type(error).__name__
        raise InputError(f"{name} cannot be read: {cause}. Replace it, or leave it out.") from None


def _start(file: BinaryIO) -> bytes:
    file.seek(0)
    start = file.read(16)
    file.seek(0)
    return start
