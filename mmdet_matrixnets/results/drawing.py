"""The one renderer of boxes and masks."""

import colorsys
import math
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from ..datasets.coverage import cover, to_window
from ..datasets.run_lengths import spans
from ..errors import printable

if TYPE_CHECKING:
    from .detections import Detections

type Color = tuple[int, ...]
# For a checkpoint that stores no threshold of its own.
DEFAULT_SCORE_THR = 0.3
# A larger picture is looked at in parts, so its lines and letters grow no further.
_LARGEST_VIEW = 1600
_COLUMNS_AT_ONCE = 256


def color_of(number: int) -> Color:
    """Return an RGB colour that is far from those of the numbers nearby."""
    hue, lightness = (0.58 + 0.382 * number) % 1, (0.62, 0.72, 0.52)[number // 8 % 3]
    return tuple(round(255 * value) for value in colorsys.hls_to_rgb(hue, lightness, 0.9))


def picture_name(name: str, kept: tuple[str, ...] = (".jpg",)) -> str:
    """Name an image's picture. Any other suffix stays in the name, so a.tif and a.jpg differ."""
    return name if name.endswith(kept) else f"{name}.jpg"


def draw(
    image: np.ndarray,
    found: "Detections",
    captions: Sequence[str] | None = None,
    window: Sequence[int] | None = None,
    zoom: float = 1.0,
    text_size: int | None = None,
) -> np.ndarray:
    """Return a copy of BGR bytes with the objects on it.

    Boxes have their class's colour, and each mask has its own.

    Args:
        captions: By default, each object's name and score. A caption is left out if it is empty,
            or if it would cover that of an object further up the list.
        window: The (x1, y1, x2, y2) to show, if not the whole image.
        zoom: Shrinks the pixels, but not the lines and letters.
        text_size: In pixels of the result. By default it follows the result's size.
    """
    x1, y1, x2, y2 = window = window or (0, 0, *image.shape[1::-1])
    shape = [max(round(side * zoom), 1) for side in (y2 - y1, x2 - x1)]
    scene: Any = cv2.resize(image[y1:y2, x1:x2], shape[::-1], interpolation=cv2.INTER_AREA)
    corners = to_window(found.boxes, window, shape).reshape(-1, 4)
    rows = np.flatnonzero(((corners[:, 2:] > 0) & (corners[:, :2] < shape[::-1])).all(1)).tolist()
    if not rows:
        return scene
    import supervision as sv  # It takes half a second.

    if found.run_lengths:
        for row in rows:
            _tint(scene, to_window(spans(found.run_lengths[row]), window, shape), color_of(row))
    if captions is None:
        captions = [
            f"{_legible(printable(name), category)} {score:.2f}"
            for name, category, score in zip(
                found.names, found.category_ids, found.scores.tolist(), strict=True
            )
        ]
    palette = [sv.Color(*color_of(label)) for label in found.labels[rows].tolist()]
    style: Any = {"color": sv.ColorPalette(palette), "color_lookup": sv.ColorLookup.CLASS}
    size = text_size or max(min(max(shape), _LARGEST_VIEW) // 70, 10)
    thickness = max(size // 7, 1)
    # The frame of a thin object stands off from it, so as not to hide it.
    corners = corners[rows]
    is_thin = (corners[:, 2:] - corners[:, :2]).min(1, keepdims=True) < 8 * thickness
    corners += is_thin * (thickness + 1) * np.array([-1, -1, 1, 1])
    boxes: Any = sv.Detections(corners.astype(np.float32), class_id=np.arange(len(rows)))
    scene = sv.BoxAnnotator(thickness=thickness, **style).annotate(scene, boxes[::-1])

    texts = [_legible(printable(captions[row]), "?") for row in rows]
    shown, boxes.xyxy = _place_captions(corners, texts, size, shape[1])
    style |= {"text_color": sv.Color.BLACK, "text_padding": 2}
    if all(text.isascii() for text in texts):  # OpenCV's own font is many times faster.
        writer: Any = sv.LabelAnnotator(text_scale=size / 30, **style)
    else:
        font = _font_for("".join(sorted(set("".join(texts))))) or _font_for("0")
        writer = sv.RichLabelAnnotator(font_path=font, font_size=size, **style)
    return writer.annotate(scene, boxes[shown], [texts[row] for row in shown])


def _tint(scene: np.ndarray, points: np.ndarray, color: Color) -> None:
    """Colour each pixel that a mask's spans touch, so that a thin mask shows at any zoom."""
    boxes, tint = points.reshape(-1, 4), np.array(color[::-1], np.uint16)
    if not len(boxes):
        return
    for left in range(max(int(boxes[0, 0]), 0), math.ceil(boxes[-1, 2]), _COLUMNS_AT_ONCE):
        strip = scene[:, left : left + _COLUMNS_AT_ONCE]
        shares, x, y = cover(boxes - (left, 0, left, 0), strip.shape[:2])
        part, inside = strip[y : y + shares.shape[0], x : x + shares.shape[1]], shares > 1e-3
        part[inside] = (3 * part[inside].astype(np.uint16) + 2 * tint) // 5


def _place_captions(
    boxes: np.ndarray, texts: list[str], size: int, image_width: int
) -> tuple[list[int], np.ndarray]:
    """Return which captions find room, and (N, 4) boxes above whose corner each one stands."""
    widths = size * np.array([0.58 * len(t) + 0.2 * (len(t.encode()) - len(t)) for t in texts]) + 4
    left = np.minimum(boxes[:, 0], image_width - widths).clip(0)
    # With no room above it, the caption of a low object goes below, where it hides none of it.
    is_below = (boxes[:, 1] < size + 2) & (boxes[:, 3] < 3 * size)
    foot = np.where(is_below, boxes[:, 3] + size + 2, boxes[:, 1]).clip(size + 2)
    shown: list[int] = []
    for row in np.flatnonzero([bool(text) for text in texts]).tolist():
        beside = (left[shown] >= left[row] + widths[row]) | (left[row] >= (left + widths)[shown])
        if (beside | (np.abs(foot[shown] - foot[row]) > size + 2)).all():
            shown.append(row)
    return shown, np.stack([left, foot, left + widths, foot + 1], 1).astype(np.float32)


def _legible(name: str, category_id: object) -> str:
    """Return a name or, if no installed font has its script, the id of its class."""
    return name if name.isascii() or _font_for(name) else f"#{printable(category_id)}"


@cache
def _font_for(text: str) -> str | None:
    from matplotlib import font_manager

    usual = font_manager.findfont("DejaVu Sans")
    for path in [usual, *sorted({entry.fname for entry in font_manager.fontManager.ttflist})]:
        has_glyph = font_manager.get_font(path).get_char_index
        if "LastResort" not in path and all(has_glyph(ord(letter)) for letter in f"{text}0."):
            return str(path)
    return None
