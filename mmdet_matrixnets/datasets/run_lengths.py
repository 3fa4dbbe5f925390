"""Masks as COCO's run lengths, converted to and from the patch around them alone.

pycocotools goes through an array of the whole image, which is too large for each object of a large
picture.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pycocotools import mask as mask_utils


class Patch(NamedTuple):
    """(h, w) booleans, and the place of their top-left pixel in the image."""

    pixels: np.ndarray
    x: int
    y: int


def encode(patch: Patch, shape: Sequence[int]) -> dict:
    """Return the compressed run lengths of a patch in an image of this (height, width)."""
    height, width = map(int, shape)
    columns, rows = np.diff(patch.pixels.T, axis=1, prepend=False, append=False).nonzero()
    # A run that ends at the foot of one column may go on at the head of the next.
    edges, times = np.unique((columns + patch.x) * height + rows + patch.y, return_counts=True)
    edges = edges[(times == 1) & (edges < height * width)]
    counts = np.diff(edges, prepend=0, append=height * width).tolist()
    packed = mask_utils.frPyObjects({"size": [height, width], "counts": counts}, height, width)
    return {"size": [height, width], "counts": packed["counts"].decode()}


def decode(rle: dict) -> Patch:
    """Return the smallest patch that holds a mask, compressed or not. An empty one is 0 x 0."""
    counts, height = rle["counts"], rle["size"][0]
    edges = np.cumsum(counts if isinstance(counts, list) else _unpack(counts), dtype=np.int64)
    starts, ends = edges[: len(edges) // 2 * 2].reshape(-1, 2).T
    starts, ends = starts[ends > starts], ends[ends > starts]
    if not len(starts):
        return Patch(np.zeros((0, 0), bool), 0, 0)
    (first, top), (last, bottom) = np.divmod(starts, height), np.divmod(ends - 1, height)
    y, end = (0, height) if (first != last).any() else (top.min(), bottom.max() + 1)
    x, rows = first[0], end - y
    steps = np.zeros((last[-1] + 1 - x) * rows + 1, np.int8)
    steps[(first - x) * rows + top - y] += 1
    steps[(last - x) * rows + bottom + 1 - y] -= 1
    return Patch(steps[:-1].cumsum(dtype=np.int8).view(bool).reshape(-1, rows).T, int(x), int(y))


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
