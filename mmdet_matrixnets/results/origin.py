"""Where the pixels of a result came from."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..datasets.images import read_image
from ..errors import InputError


class Origin(NamedTuple):
    """An image, by its file or its pixels.

    Attributes:
        shape: The upright (height, width).
        path: The image or video file, if there is one.
        page: The page of a TIFF that has several, from 0.
        frame: The number of a video's or camera's frame, from 0.
        pixels: (H, W, 3) BGR bytes, where they are still held.
        pixel_range: How the file's values become bytes, if they are deeper than that.
    """

    shape: tuple[int, int] = (0, 0)
    path: Path | None = None
    page: int | None = None
    frame: int | None = None
    pixels: np.ndarray | None = None
    pixel_range: Sequence[float] | None = None

    @property
    def file_name(self) -> str:
        return self.path.name if self.path else ""

    def read(self) -> np.ndarray:
        """Return the BGR bytes, from the file if they are not held."""
        if self.pixels is not None:
            return self.pixels
        if self.path is None or self.frame is not None:
            raise InputError("these detections do not know their image; pass it")
        return read_image(self.path, self.pixel_range, self.page or 0)
