"""Generated scenes of wide, tall and square objects on clutter."""

import cv2
import numpy as np

from .generated import Objects

# Class -> the ranges of its width and height, as shares of the scene's side. Colours are random,
# so that a detector has to tell the classes apart by shape and pattern.
SCENE_CLASSES = {
    "beam": ((0.35, 0.9), (0.06, 0.14)),
    "post": ((0.06, 0.14), (0.35, 0.9)),
    "crate": ((0.16, 0.36), (0.16, 0.36)),
}


def draw_scene(rng: np.random.Generator, side: int) -> tuple[np.ndarray, Objects]:
    """Return a BGR image, and the label and xywh box of each object in it."""
    image = cv2.resize(rng.integers(40, 200, (5, 5, 3), np.uint8), (side, side))
    for _ in range(14):
        start, end = rng.integers(0, side, (2, 2)).tolist()
        color = rng.integers(30, 225, 3).tolist()
        if rng.random() < 0.5:
            cv2.line(image, start, end, color, int(rng.integers(1, 4)), cv2.LINE_AA)
        else:
            axes = rng.integers(2, side // 8, 2).tolist()
            cv2.ellipse(image, start, axes, rng.uniform(0, 180), 0, 360, color, -1, cv2.LINE_AA)

    objects = []
    taken = np.zeros((side, side), bool)
    for label in rng.integers(0, len(SCENE_CLASSES), 7).tolist():
        name, ranges = list(SCENE_CLASSES.items())[label]
        width, height = (int(rng.uniform(*shares) * side) for shares in ranges)
        x, y = rng.integers(0, (side - width, side - height)).tolist()
        region = np.s_[y : y + height, x : x + width]
        if not taken[region].any():
            taken[region] = True
            image[region] = _draw_object(rng, name, width, height)
            objects.append((label, [x, y, width, height]))
    return np.clip(image + rng.normal(0, 6, image.shape), 0, 255).astype(np.uint8), objects


def _draw_object(rng: np.random.Generator, name: str, width: int, height: int) -> np.ndarray:
    color = rng.integers(90, 256, 3)
    dark = (color // 3).tolist()
    patch = np.full((height, width, 3), color, np.uint8)
    if name == "beam":
        patch[height // 2, 3::6] = dark
    elif name == "post":
        patch[np.arange(height) % 12 < 3] = color // 2
    else:
        cv2.line(patch, (0, 0), (width - 1, height - 1), dark, 1, cv2.LINE_AA)
        cv2.line(patch, (0, height - 1), (width - 1, 0), dark, 1, cv2.LINE_AA)
    cv2.rectangle(patch, (0, 0), (width - 1, height - 1), dark)
    return patch
