"""The geometry of one predicted mask."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np

from ..datasets.outlines import encode_polygons
from ..datasets.run_lengths import Patch, encode_parts, spans
from .ribbons import find_ribbon

# In pixels. It takes the stairs out of a slanted edge, so that a person can edit the polygon.
_POLYGON_TOLERANCE = 0.75
_PIXELS_AT_ONCE = 1 << 20


def paste(probabilities: np.ndarray, box: Sequence[float], shape: Sequence[int]) -> dict:
    """Stretch a mask head's (h, w) output over its box; return the run lengths of 0.5 and above.

    Each pixel's centre is sampled bilinearly, with zeros around the grid, as in MMDetection. An
    object that is too thin for that to keep it is drawn as :func:`find_ribbon` outlines it.
    """
    probabilities = probabilities.astype(np.float32)
    if (ribbon := find_ribbon(probabilities, box)) is not None:
        return encode_polygons([ribbon.ravel().tolist()], shape)
    (y, down), (x, across) = (
        _sampling(box[1 - axis], box[3 - axis], probabilities.shape[axis], shape[axis])
        for axis in (0, 1)
    )
    rows, step = (down @ probabilities).T, 1 + _PIXELS_AT_ONCE // max(len(down), 1)
    strips = (
        Patch((across[left : left + step] @ rows >= 0.5).T, x + left, y)
        for left in range(0, len(across), step)
    )
    return encode_parts(strips, shape)


def _sampling(start: float, end: float, cells: int, limit: int) -> tuple[int, np.ndarray]:
    """Return the first pixel that a box touches on one axis, and (pixels, cells) weights."""
    pixels = np.arange(max(int(start) - 1, 0), min(int(end) + 2, limit))
    places = (pixels + 0.5 - start) * cells / max(end - start, 1e-6) - 0.5
    weights = (1 - np.abs(places[:, None] - np.arange(cells))).clip(0)
    return max(int(start) - 1, 0), weights.astype(np.float32)


def outlines(rle: dict) -> list[np.ndarray]:
    """Return an (N, 2) polygon around each part of a mask, the largest first. Holes are filled."""
    rings = [(cv2.contourArea(ring, oriented=True), ring) for ring in _rings(spans(rle))]
    holes = [ring for area, ring in rings if area < 0]
    polygons = []
    for area, ring in sorted(rings, key=lambda pair: -pair[0]):
        inner = (ring[0] + 0.5).tolist()  # The centre of a pixel of this part.
        if area > 0 and all(cv2.pointPolygonTest(hole, inner, False) < 0 for hole in holes):
            simple = cv2.approxPolyDP(ring, _POLYGON_TOLERANCE, closed=True)[:, 0]
            polygons.append(simple if len(simple) > 2 else ring)
    return polygons


def _rings(boxes: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the corners along each border of a mask's spans: clockwise, or else around a hole."""
    # Each span has an edge along its top, to the right, and one along its foot, to the left.
    edges = np.concatenate([boxes[:, [0, 1, 2, 1]], boxes[:, [2, 3, 0, 3]]]).astype(np.int32)
    # Down each line between two columns, the edges' ends pair off. Tops come first in a tie, so
    # pixels that share only a corner belong together.
    ends = edges.reshape(-1, 2)
    pairs = np.lexsort(ends.T[::-1]).reshape(-1, 2)
    partner = np.empty(len(ends), int)
    partner[pairs] = pairs[:, ::-1]
    following = dict(enumerate((partner[1::2] // 2).tolist()))
    for edge in range(len(boxes)):
        path = []
        while edge in following:
            path.append(edge)
            edge = following.pop(edge)
        if path:
            yield edges[path].reshape(-1, 2)


def rotated_box(rle: dict, box: Sequence[float]) -> tuple[float, float, float, float, float]:
    """Return the centre's x and y, length, width and angle of the tightest rectangle.

    The angle is the long side's, in degrees from -90 up to 90, clockwise from the x axis as the
    picture is seen. An empty mask gives its box.
    """
    if len(boxes := spans(rle)):
        pixels = (boxes - (0, 0, 1, 1)).reshape(-1, 2)
        left, top = pixels[0].tolist()
        (x, y), sides, angle = cv2.minAreaRect((pixels - pixels[0]).astype(np.int32))
        # The pixels' centres lie half a pixel inside an upright edge, and touch a slanted one.
        margin = 1.0 if angle % 90 == 0 else 0.0
        x, y = x + left + 0.5, y + top + 0.5
        first, second = (max(side + margin, 1) for side in sides)
    else:
        x, y, angle = (box[0] + box[2]) / 2, (box[1] + box[3]) / 2, 0.0
        first, second = box[2] - box[0], box[3] - box[1]
    angle += 90 * (second > first)
    return x, y, max(first, second), min(first, second), (angle + 90) % 180 - 90
