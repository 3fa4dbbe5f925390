"""TIFF files.

tifffile reads the structure, palettes, and grey and RGB samples of any type. OpenCV decodes faxes,
and Pillow converts the other colour spaces, such as CMYK. Those two turn a page upright themselves.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

import cv2
import numpy as np
from PIL import Image, TiffImagePlugin

from . import pillow
from .bands import is_alpha, merge_bands
from .header import TRUNCATED, Header, read_all
from .orientation import SIDEWAYS, find_orientation

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _PALETTE, _YCBCR = 0, 1, 2, 3, 6
_FAXES, _OLD_JPEG, _JPEG = (2, 3, 4), 6, 7
_UNSPECIFIED, _PREMULTIPLIED = 0, 1


def count_pages(file: BinaryIO) -> int:
    """Count the pages. Any that were cut off count as one, so that reading it reports the loss."""
    tiff = _open(file)
    return sum(1 for _ in _pages(tiff)) + _is_cut_off(tiff)


def read_header(file: BinaryIO, number: int) -> Header:
    """Describe a page, counted from 0."""
    tiff = _open(file)
    page = next(itertools.islice(_pages(tiff), number, None), None) if number >= 0 else None
    if page is None:
        raise ValueError(TRUNCATED if _is_cut_off(tiff) else f"it has no page {number + 1}")
    return _describe(file, page)


def read_directory(file: BinaryIO, index: int) -> Header:
    """Describe what Pillow calls a frame, be it a page or not."""
    return _describe(file, _open(file).pages[index].aspage())


def _open(file: BinaryIO) -> TiffFile:
    import tifffile

    file.seek(0)
    # For these dialects, tifffile would load every page at once, and most without their tags.
    return tifffile.TiffFile(file, is_lsm=False, is_ndpi=False, is_scanimage=False)


def _pages(tiff: TiffFile) -> Iterator[TiffPage]:
    first = None
    for index in itertools.count():
        try:
            page = tiff.pages[index].aspage()
        except IndexError:
            break
        if not (page.is_reduced or page.is_mask or (first is not None and _is_level(page, first))):
            first = page if first is None else first
            yield page
    if first is None and index:  # A level that was saved on its own keeps its mark.
        yield tiff.pages.first
    elif index == 1 and tiff.is_imagej:
        yield from _rest_of_stack(tiff)


def _rest_of_stack(tiff: TiffFile) -> Iterator[TiffPage]:
    """Yield the pages that ImageJ stores after the first, without directories, past 4 GB."""
    first = tiff.pages.first
    for number in range(1, (tiff.imagej_metadata or {}).get("images", 1)):
        page = copy.copy(first)
        page.dataoffsets = tuple(offset + number * first.nbytes for offset in first.dataoffsets)
        yield page
        if page.dataoffsets[0] >= tiff.filehandle.size:
            return


def _is_level(page: TiffPage, first: TiffPage) -> bool:
    """Whether a page is a smaller copy of a tiled one. Slide scanners do not mark their levels."""
    scale = page.imagewidth / first.imagewidth
    in_proportion = abs(page.imagelength - scale * first.imagelength) <= 2
    return first.is_tiled and scale < 0.51 and in_proportion


def _is_cut_off(tiff: TiffFile) -> bool:
    """Whether the last directory that can be read points past the end of the file."""
    if not tiff.pages or (position := tiff.pages.next_page_offset) is None:
        return True
    tiff.filehandle.seek(position)
    link = tiff.filehandle.read(tiff.tiff.offsetsize).ljust(tiff.tiff.offsetsize, b"\0")
    return struct.unpack(tiff.tiff.offsetformat, link)[0] >= tiff.filehandle.size


def _describe(file: BinaryIO, page: TiffPage) -> Header:
    size = page.imagewidth, page.imagelength
    stated = page.tags.valueof("Orientation")
    orientation = stated or find_orientation(None, page.tags.valueof("XMP"))
    if page.compression in _FAXES:
        size = size[::-1] if stated in SIDEWAYS else size
        return Header(size, 1, lambda: _decode_fax(file, page))
    if page.samplesperpixel == 1 and (page.photometric == _PALETTE or page.bitspersample < 8):
        return Header(size, orientation, lambda: _decode_indices(page))
    if not _holds_plain_samples(page):
        size = size[::-1] if orientation in SIDEWAYS else size
        return Header(size, 1, lambda: _decode_with_pillow(file, page))
    _check_layout(page)
    deep = page.dtype != np.uint8
    return Header(
        size,
        orientation,
        lambda: _decode(page),
        deep=deep,
        inverted=deep and _is_negative(page) and page.bitspersample in (16, 32),
        has_no_data=deep and _no_data(page) is not None,
    )


def _holds_plain_samples(page: TiffPage) -> bool:
    if page.photometric == _YCBCR:
        return page.compression == _JPEG and page.planarconfig == 1  # The codec gives RGB.
    return (
        page.photometric in (_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB)
        and page.bitspersample >= 8
        and page.compression != _OLD_JPEG
    )


def _check_layout(page: TiffPage) -> None:
    if page.dtype is None or page.dtype.kind not in "uif":
        raise ValueError("its pixels are not real numbers")
    if page.imagedepth > 1:
        raise ValueError(f"it is a volume of {page.imagedepth} slices; save them as pages")
    if page.samplesperpixel > (8 if page.photometric == _RGB else 4):
        raise ValueError(
            f"it has {page.samplesperpixel} bands, and which to show cannot be known; "
            "save one or three of them"
        )


def _decode(page: TiffPage) -> np.ndarray:
    bands = _read_bands(page)
    count = 3 if bands.shape[2] >= 3 else 1
    colour = bands[..., :count]
    missing = _no_data(page)
    # Before the values change, while the marker can still be found.
    gaps = None if missing is None or bands.dtype == np.uint8 else colour == missing
    if _is_negative(page):
        np.subtract(_white(page), colour, out=colour)
    if gaps is not None:
        colour[gaps] = np.nan if bands.dtype.kind == "f" else np.iinfo(bands.dtype).min
    # OpenCV writes alpha without saying what it is.
    kind = page.extrasamples[0] if page.extrasamples else None
    if bands.shape[2] > count and kind != _UNSPECIFIED and is_alpha(bands[..., count]):
        return merge_bands(bands[..., : count + 1], premultiplied=kind == _PREMULTIPLIED)
    return merge_bands(colour)


def _read_bands(page: TiffPage) -> np.ndarray:
    """Return the samples as (H, W, C), whether they are stored in planes or not."""
    _check_whole(page)
    planes = page.asarray(squeeze=False, maxworkers=1, buffersize=1 << 22)[:, 0]
    return planes[0] if len(planes) == 1 else np.moveaxis(planes[..., 0], 0, -1)


def _check_whole(page: TiffPage) -> None:
    """Refuse a strip that was cut short, whose rest some codecs would fill in."""
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
    if page.compression != 1 and max(ends) > page.parent.filehandle.size:
        raise ValueError(TRUNCATED)


def _is_negative(page: TiffPage) -> bool:
    return page.tags.valueof("PhotometricInterpretation") == _MIN_IS_WHITE


def _white(page: TiffPage) -> int:
    """Return the sum of a value and its negative."""
    return {1: 2**page.bitspersample - 1, 2: -1, 3: 1}[page.sampleformat]


def _no_data(page: TiffPage) -> float | None:
    with contextlib.suppress(ValueError):
        return float(page.tags.valueof("GDAL_NODATA", ""))
    return None


def _decode_indices(page: TiffPage) -> np.ndarray:
    """Look pixels up in a palette, or in the few greys of a scan."""
    if page.photometric == _PALETTE:
        palette = np.asarray(page.colormap)[::-1].T
        # Some programs write bytes, where the format asks for 16 bits.
        table = palette >> 8 if palette.max() > 255 else palette
    else:
        greys = np.linspace(0, 255, 2**page.bitspersample).round()
        table = greys[::-1] if page.photometric == _MIN_IS_WHITE else greys
    indices = _read_bands(page)[..., 0]
    return table.astype(np.uint8)[indices.view(np.uint8) if indices.dtype == bool else indices]


def _decode_fax(file: BinaryIO, page: TiffPage) -> np.ndarray:
    _check_whole(page)
    content, wanted = np.frombuffer(read_all(file), np.uint8), (page.index, page.index + 1)
    decoded, pages = cv2.imdecodemulti(content, cv2.IMREAD_GRAYSCALE, range=wanted)
    if not decoded:
        raise ValueError("it is damaged")
    return pages[0]


def _decode_with_pillow(file: BinaryIO, page: TiffPage) -> np.ndarray:
    return pillow.decode(open_with_pillow(file, page.index))


class _TiffOfAnySize(TiffImagePlugin.TiffImageFile):
    """Hides a frame's size while Pillow describes it, which is when Pillow applies its limit."""

    def _setup(self) -> None:
        self._is_describing = True
        super()._setup()
        self._is_describing = False

    @property
    def _tile_size(self) -> tuple[int, int]:
        return (1, 1) if self._is_describing else self._frame_size

    @_tile_size.setter
    def _tile_size(self, size: tuple[int, int]) -> None:
        self._frame_size = size


def open_with_pillow(file: BinaryIO, index: int = 0) -> TiffImagePlugin.TiffImageFile:
    """Return one of Pillow's frames, whose size must have been checked."""
    file.seek(0)
    image = _TiffOfAnySize(file)
    image.seek(index)
    size = image.tag_v2[TiffImagePlugin.IMAGEWIDTH], image.tag_v2[TiffImagePlugin.IMAGELENGTH]
    # Pillow applies its global limit on size again where it has to allocate the pixels itself.
    image.im = Image.new(image.mode, size, None).im
    return image
