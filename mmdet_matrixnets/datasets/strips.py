"""Generated line-scan pictures of brushed metal, with small specks and very long scratches."""

import math

import cv2
import numpy as np

from .generated import Objects

STRIP_CLASSES = ("speck", "scratch")
_SPECK_SIDES, _THICKNESSES, _LENGTHS = (8, 18), (5, 12), (300, 6000)
_SPECKS_PER_MEGAPIXEL, _SCRATCHES_PER_MEGAPIXEL = 3, 2
_GAP = 12  # The least distance between two objects.


def draw_strip(
    rng: np.random.Generator, height: int = 512, width: int = 8192
) -> tuple[np.ndarray, Objects]:
    """Return a grey image, and the label and xywh box of each object in it."""
    image = 128 + _noise(rng, height, width, 256, 512, 18)  # Uneven light.
    image += _noise(rng, height, width, 2, 96, 6) + _noise(rng, height, width, 1, 1, 5)
    megapixels, objects = height * width / 1e6, []
    labels = [1] * math.ceil(_SCRATCHES_PER_MEGAPIXEL * megapixels)
    labels += [0] * math.ceil(_SPECKS_PER_MEGAPIXEL * megapixels)
    taken = np.zeros((height + 2 * _GAP, width + 2 * _GAP), bool)
    for label in labels:
        shape = (_draw_speck, _draw_scratch)[label](rng)[:, : width - 1]
        down, across = shape.shape
        y, x = rng.integers(0, (height - down, width - across)).tolist()
        if not taken[y : y + down + 2 * _GAP, x : x + across + 2 * _GAP].any():
            taken[y + _GAP : y + down + _GAP, x + _GAP : x + across + _GAP] = True
            image[y : y + down, x : x + across] += rng.choice([-1, 1]) * rng.uniform(35, 80) * shape
            objects.append((label, [x, y, across, down]))
    return image.clip(0, 255).astype(np.uint8), objects


def _noise(
    rng: np.random.Generator, height: int, width: int, down: int, across: int, strength: float
) -> np.ndarray:
    """Return noise whose grain is ``down`` by ``across`` pixels."""
    coarse = rng.standard_normal((height // down + 1, width // across + 1), np.float32)
    return cv2.resize(strength * coarse, (width, height))


def _draw_speck(rng: np.random.Generator) -> np.ndarray:
    size = rng.integers(*_SPECK_SIDES, 2, endpoint=True).tolist()
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, size)


def _draw_scratch(rng: np.random.Generator) -> np.ndarray:
    thickness = int(rng.integers(*_THICKNESSES, endpoint=True))
    length = round(math.exp(rng.uniform(*np.log(_LENGTHS))))
    return 1 + _noise(rng, thickness, length, 4, 64, 0.15)
