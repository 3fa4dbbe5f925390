"""Masks as COCO's run lengths, converted to and from patches and spans.

pycocotools goes through an array of the whole image, which is too large for each object of a large
picture. Even an object's box may be, if the object lies across the picture.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from .outlines import compress


class Patch(NamedTuple):
    """(h, w) values, and the place of their top-left pixel in the image."""

    pixels: np.ndarray
    x: int
    y: int


def encode(patch: Patch, shape: Sequence[int]) -> dict:
    """Return the compressed run lengths of booleans in an image of this (height, width)."""
    return encode_parts([patch], shape)


def encode_parts(patches: Iterable[Patch], shape: Sequence[int]) -> dict:
    """Do as :func:`encode` for a mask that comes in patches, which must not overlap."""
    height, width = map(int, shape)
    found = [np.zeros(0, np.int64)]
    for pixels, x, y in patches:
        columns, rows = np.diff(pixels.T, axis=1, prepend=False, append=False).nonzero()
        found.append((columns + x) * height + rows + y)
    # A run that ends at the foot of one column may go on at the head of the next.
    edges, times = np.unique(np.concatenate(found), return_counts=True)
    edges = edges[(times == 1) & (edges < height * width)]
    return encode_edges(edges, (height, width))


def encode_edges(edges: np.ndarray, shape: Sequence[int]) -> dict:
    """Return the run lengths of a mask that starts and stops at these pixels, counted by column."""
    height, width = shape
    counts = np.diff(edges, prepend=0, append=height * width).tolist()
    return compress({"size": [height, width], "counts": counts})


def spans(rle: dict) -> np.ndarray:
    """Return a mask, compressed or not, as (N, 4) boxes that are one pixel wide, from the left."""
    counts, height = rle["counts"], rle["size"][0]
    edges = np.cumsum(counts if isinstance(counts, list) else _unpack(counts), dtype=np.int64)
    starts, ends = edges[: len(edges) // 2 * 2].reshape(-1, 2).T
    starts, ends = starts[ends > starts], ends[ends > starts]
    runs, x = ranges(starts // height, (ends - 1) // height + 1)
    top, bottom = ((each[runs] - x * height).clip(0, height) for each in (starts, ends))
    return np.stack([x, top, x + 1, bottom], 1)


def ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return all integers of some ranges in a row: the number of each one's range, and itself."""
    lengths = stops - starts
    owners = np.arange(len(starts)).repeat(lengths)
    return owners, np.arange(len(owners)) + (stops - lengths.cumsum())[owners]


def _unpack(text: str | bytes) -> np.ndarray:
    """Read signed numbers of five bits a letter. From the fourth on, each is a difference."""
    letters = np.frombuffer(text.encode() if isinstance(text, str) else text, np.uint8) - 48
    if not len(letters):
        return letters
    lasts = np.flatnonzero(letters < 32)
    lengths = np.diff(lasts, prepend=-1)
    firsts = lasts + 1 - lengths
    places = np.arange(len(letters)) - np.repeat(firsts, lengths)
    counts = np.add.reduceat((letters & 31).astype(np.int64) << 5 * places, firsts)
    counts -= (letters[lasts] >= 16).astype(np.int64) << 5 * lengths
    counts[1::2], counts[2::2] = counts[1::2].cumsum(), counts[2::2].cumsum()
    return counts
