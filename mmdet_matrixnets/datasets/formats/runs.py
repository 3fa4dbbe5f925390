"""A mask image as its vertical runs, whose memory follows the outlines and not the area."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from ..run_lengths import encode_edges, ranges

_STRIP_PIXELS = 1 << 22
_COLOURED = 1 << 32


def colour_value(red: int, green: int, blue: int) -> int:
    """Return the value that stands for a colour. That of a grey is its level."""
    return red if red == green == blue else _COLOURED | red << 16 | green << 8 | blue


def describe_value(value: int) -> str:
    """Return a value as a number, or as the colour that it stands for."""
    return f"#{value ^ _COLOURED:06x}" if value & _COLOURED else str(value)


@dataclass(frozen=True)
class Runs:
    """Stretches of one value down a column, sorted, without those of the background, 0.

    Attributes:
        shape: The image's (height, width).
        starts: Each run's first pixel as x * height + y, which is COCO's order.
        ends: The pixel after its last.
    """

    shape: tuple[int, int]
    starts: np.ndarray
    ends: np.ndarray
    values: np.ndarray

    @classmethod
    def of_image(cls, image: Image.Image) -> "Runs":
        """Read levels, palette indices or colours. What is black or transparent is background."""
        width, height = image.size
        step = max(1, _STRIP_PIXELS // height)
        starts, values = [], []
        for x in range(0, width, step):
            strip = _values(image.crop((x, 0, min(x + step, width), height)))
            is_start = np.ones(strip.shape, bool)
            is_start[:, 1:] = strip[:, 1:] != strip[:, :-1]
            starts.append(np.flatnonzero(is_start) + x * height)
            values.append(strip[is_start])
        first, value = np.concatenate(starts), np.concatenate(values).astype(np.int64)
        runs = cls((height, width), first, np.append(first[1:], width * height), value)
        return (runs._black_as_background(image) if image.mode == "P" else runs)._foreground()

    def __getitem__(self, which: np.ndarray) -> "Runs":
        return Runs(self.shape, self.starts[which], self.ends[which], self.values[which])

    def __len__(self) -> int:
        return len(self.starts)

    def at(self, pixels: np.ndarray) -> np.ndarray:
        """Return the value at pixels that are numbered as the runs' starts are."""
        index = np.searchsorted(self.ends, pixels, "right")
        is_inside = np.append(self.starts, np.iinfo(np.int64).max)[index] <= pixels
        return np.append(self.values, 0)[index] * is_inside

    def neighbours(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of all pairs of runs that touch from one column to the next."""
        # A gap between the columns keeps the foot of one from touching the head of the next.
        column, pitch = self.starts // self.shape[0], self.shape[0] + 1
        starts, ends = self.starts + column, self.ends + column
        first = np.searchsorted(ends, starts + pitch, "left")
        return ranges(first, np.searchsorted(starts, ends + pitch, "right"))

    def parts(self) -> np.ndarray:
        """Number each run's connected part of one value. Pixels connect by their corners too."""
        # Importing SciPy takes longer than reading most folders of other formats.
        from scipy.sparse import coo_matrix, csgraph

        left, right = self.neighbours()
        same = self.values[left] == self.values[right]
        graph = coo_matrix((same[same], (left[same], right[same])), (len(self), len(self)))
        return csgraph.connected_components(graph, directed=False)[1]

    def split(self, keys: np.ndarray) -> Iterator["Runs"]:
        """Yield the runs of each key, from the lowest."""
        order = np.argsort(keys, kind="stable")
        if len(order):
            yield from (
                self[part] for part in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)
            )

    def encode(self) -> dict:
        """Return all runs as one mask in COCO's compressed run lengths."""
        return encode_edges(np.stack([self.starts, self.ends], 1).ravel(), self.shape)

    def _foreground(self) -> "Runs":
        return self[self.values != 0]

    def _black_as_background(self, image: Image.Image) -> "Runs":
        """Swap the indices of a palette that an optimiser has sorted, so that black is 0."""
        palette = np.reshape(image.getpalette() or [0, 0, 0], (-1, 3))
        black = np.intersect1d(np.flatnonzero(~palette.any(1)), self.values)
        if len(black) != 1 or not palette[0].any():
            return self
        is_black, is_first = self.values == black[0], self.values == 0
        return replace(self, values=np.where(is_first, black[0], self.values * ~is_black))


def _values(strip: Image.Image) -> np.ndarray:
    """Return a value for each pixel, as (width, height)."""
    if len(strip.getbands()) == 1:
        return np.asarray(strip.transpose(Image.Transpose.TRANSPOSE))
    pixels = np.asarray(strip.convert("RGBA").transpose(Image.Transpose.TRANSPOSE))
    red, green, blue, alpha = np.moveaxis(pixels, 2, 0).astype(np.int64)
    is_grey = (red == green) & (green == blue)
    return np.where(is_grey, red, _COLOURED | red << 16 | green << 8 | blue) * (alpha > 0)
