"""Draw detections. MMDetection's visualiser is slow, and reads `$` in a name as maths."""

import colorsys
from functools import cache

import cv2
import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont

from ..errors import printable
from .detections import Detections


def draw_detections(image: np.ndarray, found: Detections, score_thr: float) -> Image.Image:
    """Return a BGR image with the boxes, names and masks that reach a score."""
    shown = np.flatnonzero(found.scores >= score_thr)[::-1]
    pixels = cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
    for index in shown if found.masks is not None else ():
        mask = found.masks[index]  # type: ignore[index]
        pixels[mask] = 0.6 * pixels[mask] + 0.4 * np.array(_color(found.labels[index]))
    picture = Image.fromarray(pixels)
    pen = ImageDraw.Draw(picture)
    size = max(max(picture.size) // 60, 9)
    for index in shown:
        box, color = found.boxes[index].tolist(), _color(found.labels[index])
        pen.rectangle(
            [*box[:2], *np.maximum(box[:2], box[2:])], outline=color, width=max(size // 6, 1)
        )
        name, font = _legible(printable(found.names[index]), found.category_ids[index], size)
        text = f"{name} {found.scores[index]:.2f}"
        width = font.getlength(text) + 2
        x, y = max(min(box[0], picture.width - width), 0), max(box[1] - size - 2, 0)
        pen.rectangle((x, y, x + width, y + size + 2), fill=color)
        pen.text((x + 1, y), text, "black", font)
    return picture


def _color(label: int) -> tuple[int, ...]:
    return tuple(round(255 * v) for v in colorsys.hls_to_rgb((0.58 + 0.382 * label) % 1, 0.65, 0.9))


@cache
def _legible(name: str, category_id: object, size: int) -> tuple[str, ImageFont.FreeTypeFont]:
    """Find an installed font that has the name's script; without one, show the class's id."""
    usual = font_manager.findfont("DejaVu Sans")
    for path in [usual, *sorted({entry.fname for entry in font_manager.fontManager.ttflist})]:
        has_glyph = font_manager.get_font(path).get_char_index
        if "LastResort" not in path and all(has_glyph(ord(letter)) for letter in f"{name}0."):
            return name, ImageFont.truetype(str(path), size)
    return f"#{printable(category_id)}", ImageFont.truetype(str(usual), size)
