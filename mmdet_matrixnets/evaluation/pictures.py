"""Crops of the evaluated images, with the shapes that the page lays over them.

The shapes stay vectors, so that lines keep their width, and names their script, at any page width.
"""

import base64
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from ..datasets.coverage import coverage
from ..datasets.images import read_image
from ..errors import InputError
from ..results.sheets import LEGIBLE_SIDE
from .outcome import Outcome

# Lengths are in pixels of the picture as it is shown.
_CLOSE_UP_SIDE, _SCENE_SIDE = 360, 540
_MOST_STRIPS = 5
_MOST_ZOOM = 4
_MOST_SHAPES = 300
# Decoding takes most of the time, so very large images get fewer pictures.
_MOST_PIXELS_READ = 500e6


class View(NamedTuple):
    """A part of an image that is to be shown.

    Attributes:
        window: (x1, y1, x2, y2) in whole pixels of the image.
        strips: Into how many pieces its longer side is cut, as a long line of text is wrapped.
        label: The row of a label to point out, or -1.
        found: The row of a detection to point out, or -1.
    """

    image: int
    window: tuple[int, ...]
    zoom: float
    strips: int = 1
    label: int = -1
    found: int = -1


def close_up(outcome: Outcome, suspect: dict) -> View:
    """Frame one object with some of its surroundings."""
    corners = np.array([suspect[key] for key in ("x1", "y1", "x2", "y2")]).reshape(2, 2)
    sides = np.maximum(corners[1] - corners[0], 1)
    short, long = sides.min(), sides.max()
    needed = long * min(LEGIBLE_SIDE / short, 1) / _CLOSE_UP_SIDE
    strips = int(np.clip(math.ceil(needed), 1, _MOST_STRIPS))
    zoom = min(strips * _CLOSE_UP_SIDE / (long + 2 * min(short, 0.3 * long)), _MOST_ZOOM)
    # A small object is enlarged no more than it needs, which leaves room for its surroundings.
    zoom = min(
        zoom,
        max(4 * LEGIBLE_SIDE / short, 1),
        (strips * _CLOSE_UP_SIDE - 2 * LEGIBLE_SIDE) / long,
    )
    across = np.clip(1.6 * short * zoom, 0.6 * _CLOSE_UP_SIDE / strips, _CLOSE_UP_SIDE)
    size = np.array([strips * _CLOSE_UP_SIDE, across])[:: 1 if sides[0] >= sides[1] else -1] / zoom
    window = _window(outcome.images[suspect["image"]], corners.mean(0), size)
    return View(suspect["image"], window, float(zoom), strips, suspect["label"], suspect["found"])


def scene(outcome: Outcome, image: int, corners: np.ndarray) -> View:
    """Frame an image or, if these (N, 4) boxes would be specks, the part with most of them."""
    entry = outcome.images[image]
    side = max(entry["width"], entry["height"])
    centre = np.zeros(2)
    if len(corners):
        typical = np.median((corners[:, 2:] - corners[:, :2]).min(1))
        side = min(side, max(_SCENE_SIDE * typical / LEGIBLE_SIDE, _SCENE_SIDE))
        centres = (corners[:_MOST_SHAPES, :2] + corners[:_MOST_SHAPES, 2:]) / 2
        near = (np.abs(centres - centres[:, None]) < side / 2).all(2)
        cluster = centres[near[near.sum(1).argmax()]]
        centre = (cluster.min(0) + cluster.max(0)) / 2
    window = _window(entry, centre, np.array([side, side]))
    return View(image, window, min(_SCENE_SIDE / side, _MOST_ZOOM))


def take_pictures(
    outcome: Outcome,
    views: Sequence[View],
    score_thr: float,
    paths: Mapping,
    pixel_range: Sequence[float] | None,
) -> list[dict | None]:
    """Return each view's picture, reading every image once.

    A picture is None if its image is remote or unreadable, or if the views before it have used up
    the pixels that may be read.

    Args:
        paths: The file of each image id.
    """
    by_image = defaultdict(list)
    for number, view in enumerate(views):
        by_image[view.image].append(number)
    pictures: list[dict | None] = [None] * len(views)
    pixels_read = 0
    for image, numbers in by_image.items():
        entry = outcome.images[image]
        path = paths.get(entry["id"])
        if path is None or "://" in path or pixels_read >= _MOST_PIXELS_READ:
            continue
        try:
            pixels = read_image(path, pixel_range)
        except InputError:
            continue
        pixels_read += pixels[..., 0].size
        if pixels.shape[:2] == (entry["height"], entry["width"]):
            for number in numbers:
                pictures[number] = _picture(outcome, views[number], pixels, score_thr)
        del pixels  # Else two images would be held while the next is read.
    return pictures


def _window(image: dict, centre: np.ndarray, size: np.ndarray) -> tuple[int, ...]:
    """Return the window of a (width, height) that is nearest to a centre and inside the image."""
    limits = np.array([image["width"], image["height"]])
    size = np.minimum(np.ceil(size), limits)
    start = (centre - size / 2).round().clip(0, limits - size)
    return tuple(int(value) for value in (*start, *(start + size)))


def _picture(outcome: Outcome, view: View, pixels: np.ndarray, score_thr: float) -> dict:
    x1, y1, x2, y2 = view.window
    width, height = (max(round(side * view.zoom), 1) for side in (x2 - x1, y2 - y1))
    # A close-up keeps up to twice the detail that it shows, for dense screens and for zooming in.
    detail = min(view.zoom * (2 if max(view.label, view.found) >= 0 else 1.4), 1)
    stored = [max(round(side * detail), 1) for side in (x2 - x1, y2 - y1)]
    crop = cv2.resize(pixels[y1:y2, x1:x2], stored, interpolation=cv2.INTER_AREA)
    jpeg = cv2.imencode(".jpg", crop, [cv2.IMWRITE_JPEG_QUALITY, 80])[1].tobytes()
    entry = outcome.images[view.image]
    return {
        "jpeg": base64.b64encode(jpeg).decode(),
        "size": [width, height],
        "strips": view.strips,
        "is_part": (x2 - x1, y2 - y1) != (entry["width"], entry["height"]),
        "shapes": _shapes(outcome, view, (width, height), score_thr),
    }


def _shapes(outcome: Outcome, view: View, size: tuple[int, int], score_thr: float) -> list[dict]:
    """Return the hits, false alarms and misses in a view; the one pointed out comes first."""
    matching = outcome.matching
    labels, found = matching.labels, matching.found
    is_missed = ~matching.is_found(score_thr)
    rows = np.flatnonzero((found.images == view.image) & (found.scores >= score_thr)).tolist()
    missed = np.flatnonzero((labels.images == view.image) & is_missed).tolist()
    marks = [("miss", view.label)] * (view.label >= 0) + [("false", view.found)] * (view.found >= 0)
    pointed_out = len(marks)
    marks += [("miss", row) for row in missed if row != view.label]
    marks += [("hit" if matching.targets[r] >= 0 else "false", r) for r in rows if r != view.found]

    start, end = np.reshape(view.window, (2, 2))
    shapes: list[dict] = []
    for number, (kind, row) in enumerate(marks):
        boxes = labels if kind == "miss" else found
        corners = (boxes.corners[row].reshape(2, 2) - start) * size / (end - start)
        if (corners[1] <= 0).any() or (corners[0] >= size).any() or len(shapes) == _MOST_SHAPES:
            continue
        mask = None
        if outcome.masks is not None:
            source = boxes.sources[row]
            is_label = kind == "miss"
            mask = (
                outcome.annotations[source].get("segmentation")
                if is_label
                else outcome.masks[source]
            )
        shapes.append(
            {
                "kind": kind,
                "is_subject": number < pointed_out,
                "box": np.append(corners[0], corners[1] - corners[0]).round(1).tolist(),
                "class": int(boxes.classes[row]),
                "score": None if kind == "miss" else round(float(boxes.scores[row]), 2),
                "outline": _outline(mask, view.window, size) if mask else "",
            }
        )
    # The page draws these from last to first, so a pointer can reach the small within the large.
    return sorted(shapes, key=lambda shape: (not shape["is_subject"], math.prod(shape["box"][2:])))


def _outline(mask: list | dict, window: Sequence[int], size: tuple[int, int]) -> str:
    """Return an SVG path around a mask and its holes."""
    shares = coverage(mask, window, size[::-1])
    # A mask that is thinner than a pixel here has to show too.
    drawn = (shares > 0.4 * shares.max() + 1e-4).view(np.uint8)
    contours, _ = cv2.findContours(drawn, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    rings = (cv2.approxPolyDP(contour, 0.8, closed=True) for contour in contours)
    return "".join(f"M{' '.join(map(str, ring.ravel().tolist()))}Z" for ring in rings)
