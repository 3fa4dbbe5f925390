"""The picture of a large image: an overview that fits a screen, and crops at full detail."""

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np

from ..datasets.run_lengths import spans
from .drawing import draw

if TYPE_CHECKING:
    from .detections import Detections

# Lengths are in pixels of the picture.
_SCREEN, _HALF_SCREEN = 1920, 1200
_CROP_SIDE, _CROP_ROWS = 400, 2
LEGIBLE_SIDE = 12
_TEXT_SIZE = 16
_HEADING, _GAP = 24, 6
_PAPER, _INK, _FRAME = 255, (48, 35, 29), (255, 255, 255)
# A crop has to show at least this much more detail than the overview.
_LEAST_GAIN = 1.3


class _View(NamedTuple):
    """An (x1, y1, x2, y2) of the image, and the heading above it."""

    window: tuple[int, ...]
    heading: str


def picture(
    image: np.ndarray, found: "Detections", truth: "Detections | None" = None
) -> np.ndarray:
    """Draw the objects on BGR bytes, with the same views of the truth on the left if it is given.

    An image that fits a screen keeps its size. A larger one is never copied whole.
    """
    layers = [(found, None)] if truth is None else [(truth, truth.names), (found, None)]
    if max(image.shape) <= _SCREEN:
        return np.hstack([draw(image, *layer) for layer in layers])
    size, side = np.array(image.shape[1::-1]), _SCREEN if truth is None else _HALF_SCREEN
    along = int(size.argmax())
    pieces, zoom = _wrap(size, along, side)
    per_row = round(side / _CROP_SIDE)
    crop_size = np.minimum(side // per_row - _GAP, size)
    spots = np.concatenate([_small_spots(objects, zoom, crop_size) for objects, _ in layers])
    crops = _crops(spots, crop_size, size, per_row * _CROP_ROWS) if zoom * _LEAST_GAIN < 1 else []

    sheets = []
    for layer in layers:
        rows = []
        for window, heading in pieces:
            scene = draw(image, *layer, window, zoom, _TEXT_SIZE)
            _mark(scene, crops, window, zoom)
            rows.append(_panel(scene, heading))
        tiles = [_panel(draw(image, *layer, crop, 1, _TEXT_SIZE), text) for crop, text in crops]
        rows += [_join(row, 1 - along) for row in itertools.batched(tiles, per_row)]
        sheets.append(_join(rows, along))
    return _join(sheets, 1)


def _wrap(size: np.ndarray, along: int, side: int) -> tuple[list[_View], float]:
    """Cut a strip into pieces, as a long line of text is wrapped. Return them and their zoom."""
    long, short = int(size.max()), int(size.min())
    count = min(math.ceil(long / side), math.isqrt(long // short))
    cuts = np.linspace(0, long, count + 1).round().astype(int).tolist()
    views = []
    for start, end in itertools.pairwise(cuts):
        window = [0, 0, *size.tolist()]
        window[along::2] = start, end
        views.append(_View(tuple(window), f"{'xy'[along]} {start}-{end}" if count > 1 else ""))
    return views, min(count * side / long, 1)


def _small_spots(found: "Detections", zoom: float, crop_size: np.ndarray) -> np.ndarray:
    """Return the (N, 2) centre of each object that is too thin at a zoom; of a long one, an end."""
    starts, sides = found.boxes[:, :2].astype(float), found.boxes[:, 2:] - found.boxes[:, :2]
    widths = sides.min(1) if found.rotated_boxes is None else found.rotated_boxes[:, 3]
    is_thin, is_long = widths * zoom < LEGIBLE_SIDE, (sides > crop_size).any(1)
    if found.run_lengths:
        for row in np.flatnonzero(is_thin & is_long):
            if len(first := spans(found.run_lengths[row])[:1]):
                starts[row] = first[0, :2]
    return (starts + np.where(is_long[:, None], widths[:, None], sides) / 2)[is_thin]


def _crops(spots: np.ndarray, crop_size: np.ndarray, size: np.ndarray, most: int) -> list[_View]:
    """Frame the first spots that no earlier crop shows."""
    views: list[_View] = []
    while len(spots) and len(views) < most:
        start = (spots[0] - crop_size / 2).clip(0, size - crop_size).astype(int)
        window = (*start.tolist(), *(start + crop_size).tolist())
        views.append(_View(window, f"{len(views) + 1}: x {start[0]}, y {start[1]}"))
        spots = spots[1:][((spots[1:] < start) | (spots[1:] > start + crop_size)).any(1)]
    return views


def _mark(scene: np.ndarray, crops: Sequence[_View], window: Sequence[int], zoom: float) -> None:
    """Show where each crop lies in a piece of the overview, in a way that suits any ground."""
    for number, crop in enumerate(crops, 1):
        start, end = ((np.reshape(crop.window, (2, 2)) - window[:2]) * zoom).astype(int).tolist()
        for color, thickness in ((_INK, 3), (_FRAME, 1)):
            cv2.rectangle(scene, start, end, color, thickness)
        x, y = start[0], end[1]
        cv2.rectangle(scene, (x, y), (x + 26, y - 20), _FRAME, cv2.FILLED)
        _write(scene, str(number), (x + 3, y - 4))


def _panel(scene: np.ndarray, heading: str) -> np.ndarray:
    top, right = _HEADING * bool(heading), max(_GAP, 10 * len(heading) - scene.shape[1])
    panel = np.pad(scene, [(top, _GAP), (0, right), (0, 0)], constant_values=_PAPER)
    _write(panel, heading, (2, _HEADING - 7))
    return panel


def _write(scene: np.ndarray, text: str, foot: Sequence[int]) -> None:
    cv2.putText(scene, text, foot, cv2.FONT_HERSHEY_SIMPLEX, _TEXT_SIZE / 30, _INK, 1, cv2.LINE_AA)


def _join(panels: Sequence[np.ndarray], axis: int) -> np.ndarray:
    """Put panels one below the other, for axis 0, or side by side."""
    largest = np.max([panel.shape for panel in panels], 0)
    gaps = [(largest - panel.shape) * (np.arange(3) != axis) for panel in panels]
    padded = [
        np.pad(panel, [(0, each) for each in gap], constant_values=_PAPER)
        for panel, gap in zip(panels, gaps, strict=True)
    ]
    return np.concatenate(padded, axis)
