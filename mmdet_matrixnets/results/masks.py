"""The geometry of one predicted mask."""

from collections.abc import Sequence

import cv2
import numpy as np

from ..datasets.run_lengths import Patch, decode, encode

# In pixels. It takes the stairs out of a slanted edge, so that a person can edit the polygon.
_POLYGON_TOLERANCE = 0.75


def paste(probabilities: np.ndarray, box: Sequence[float], shape: Sequence[int]) -> dict:
    """Stretch a mask head's (h, w) output over its box; return the run lengths of 0.5 and above.

    Each pixel's centre is sampled bilinearly, with zeros around the grid, as in MMDetection.
    """
    (y, down), (x, across) = (
        _sampling(box[1 - axis], box[3 - axis], probabilities.shape[axis], shape[axis])
        for axis in (0, 1)
    )
    rows = down @ probabilities.astype(np.float32)
    strips = np.array_split(rows, 1 + len(rows) * len(across) // 2**22)
    return encode(Patch(np.concatenate([s @ across.T >= 0.5 for s in strips]), x, y), shape)


def _sampling(start: float, end: float, cells: int, limit: int) -> tuple[int, np.ndarray]:
    """Return the first pixel that a box touches on one axis, and (pixels, cells) weights."""
    pixels = np.arange(max(int(start) - 1, 0), min(int(end) + 2, limit))
    places = (pixels + 0.5 - start) * cells / max(end - start, 1e-6) - 0.5
    weights = (1 - np.abs(places[:, None] - np.arange(cells))).clip(0)
    return max(int(start) - 1, 0), weights.astype(np.float32)


def outlines(rle: dict) -> list[np.ndarray]:
    """Return an (N, 2) polygon around each part of a mask, the largest first. Holes are filled."""
    pixels, x, y = decode(rle)
    if not pixels.size:
        return []
    # OpenCV traces the centres of pixels. At twice the size, those round to the pixels' corners.
    doubled = pixels.astype(np.uint8).repeat(2, 0).repeat(2, 1)
    contours, _ = cv2.findContours(doubled, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    polygons = []
    for contour in sorted(contours, key=cv2.contourArea, reverse=True):
        corners = (contour + 1) // 2
        simple = cv2.approxPolyDP(corners, _POLYGON_TOLERANCE, closed=True)
        polygons.append((simple if len(simple) > 2 else corners)[:, 0] + np.array([x, y]))
    return polygons


def rotated_box(rle: dict, box: Sequence[float]) -> tuple[float, float, float, float, float]:
    """Return the centre's x and y, length, width and angle of the tightest rectangle.

    The angle is the long side's, in degrees from -90 up to 90, clockwise from the x axis as the
    picture is seen. An empty mask gives its box.
    """
    pixels, left, top = decode(rle)
    if pixels.size:
        image = np.ascontiguousarray(pixels, np.uint8)
        contours, _ = cv2.findContours(image, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        (x, y), sides, angle = cv2.minAreaRect(np.concatenate(contours))
        # The pixels' centres lie half a pixel inside an upright edge, and touch a slanted one.
        margin = 1.0 if angle % 90 == 0 else 0.0
        x, y = x + left + 0.5, y + top + 0.5
        first, second = (max(side + margin, 1) for side in sides)
    else:
        x, y, angle = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, 0.0
        first, second = box[2] - box[0], box[3] - box[1]
    angle += 90 * (second > first)
    return x, y, max(first, second), min(first, second), (angle + 90) % 180 - 90
