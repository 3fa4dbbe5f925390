"""The one renderer of boxes and masks."""

import colorsys
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import printable

if TYPE_CHECKING:
    from .detections import Detections

Color = tuple[int, ...]
# For a checkpoint that stores no threshold of its own.
DEFAULT_SCORE_THR = 0.3
# A larger picture is looked at in parts, so its lines and letters grow no further.
_LARGEST_VIEW = 1600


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
    colors: Sequence[Color] | None = None,
) -> np.ndarray:
    """Return a copy of BGR bytes with the objects on it.

    Args:
        captions: By default, each object's name and score. A caption is left out if it is empty,
            or if it would cover that of an object further up the list.
        colors: RGB. By default, boxes have their class's colour, and each mask has its own.
    """
    scene = image.copy()
    if not len(found):
        return scene
    import supervision as sv  # It takes half a second.

    for number, (pixels, x, y) in enumerate(found.mask_patches()):
        window = scene[y : y + pixels.shape[0], x : x + pixels.shape[1]]
        tint = np.array((colors[number] if colors else color_of(number))[::-1], np.uint16)
        window[pixels] = (3 * window[pixels].astype(np.uint16) + 2 * tint) // 5
    if captions is None:
        captions = [
            f"{_legible(printable(name), category)} {score:.2f}"
            for name, category, score in zip(
                found.names, found.category_ids, found.scores.tolist(), strict=True
            )
        ]
    palette = [sv.Color(*rgb) for rgb in colors or map(color_of, found.labels.tolist())]
    style: Any = {"color": sv.ColorPalette(palette), "color_lookup": sv.ColorLookup.CLASS}
    boxes: Any = sv.Detections(found.boxes.astype(np.float32), class_id=np.arange(len(found)))
    size = max(min(max(image.shape), _LARGEST_VIEW) // 70, 10)
    scene = sv.BoxAnnotator(thickness=max(size // 7, 1), **style).annotate(scene, boxes[::-1])

    texts = [_legible(printable(caption), "?") for caption in captions]
    shown, boxes.xyxy = _place_captions(found.boxes, texts, size, image.shape[1])
    style |= {"text_color": sv.Color.BLACK, "text_padding": 2}
    if all(text.isascii() for text in texts):  # OpenCV's own font is many times faster.
        writer: Any = sv.LabelAnnotator(text_scale=size / 30, **style)
    else:
        font = _font_for("".join(sorted(set("".join(texts))))) or _font_for("0")
        writer = sv.RichLabelAnnotator(font_path=font, font_size=size, **style)
    return writer.annotate(scene, boxes[shown], [texts[row] for row in shown])


def _place_captions(
    boxes: np.ndarray, texts: list[str], size: int, image_width: int
) -> tuple[list[int], np.ndarray]:
    """Return which captions find room, and (N, 4) boxes above whose corner each one stands."""
    widths = size * np.array([0.58 * len(t) + 0.2 * (len(t.encode()) - len(t)) for t in texts]) + 4
    left = np.minimum(boxes[:, 0], image_width - widths).clip(0)
    foot = boxes[:, 1].clip(size + 2)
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
