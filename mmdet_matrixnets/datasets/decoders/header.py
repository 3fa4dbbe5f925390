"""What is known of an image before it is decoded, and the limits on it."""

import os
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

import numpy as np

from ...errors import InputError

MAX_PIXELS = 400_000_000
MIN_SIDE = 8
MAX_RATIO = 1000
TRUNCATED = "it is truncated"


class Header(NamedTuple):
    """One picture in an open file.

    Attributes:
        size: The (width, height) of the decoded pixels.
        orientation: The EXIF orientation, which is still to be applied to them.
        decode: Returns the pixels on white, in their own dtype, as (H, W) or (H, W, 3) BGR.
        complete: The file ends as its format should, so it has not been cut short.
        deep: The pixels are not bytes.
        inverted: They are deep and unsigned, and were counted down from the dtype's maximum.
        has_no_data: The dtype's minimum stands for missing data.
    """

    size: tuple[int, int]
    orientation: int
    decode: Callable[[], np.ndarray]
    complete: bool = False
    deep: bool = False
    inverted: bool = False
    has_no_data: bool = False


def check_size(name: object, width: int, height: int) -> None:
    """Refuse an image that is past the limits."""
    short, long = sorted((width, height))
    if width * height > MAX_PIXELS or short < MIN_SIDE or long > MAX_RATIO * short:
        raise InputError(
            f"{name} is {width} x {height}. Images may have up to {MAX_PIXELS // 10**6} "
            f"megapixels, and need a shorter side of at least {MIN_SIDE} pixels and "
            f"1/{MAX_RATIO} of the longer. Resize it, tile it, or leave it out."
        )


def ends_with(file: BinaryIO, ending: bytes) -> bool:
    """Whether these are the last bytes of a file."""
    file.seek(-len(ending), os.SEEK_END)
    return file.read() == ending


def read_all(file: BinaryIO) -> bytes:
    """Return a file's content, wherever its position is."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return file.read(size)
