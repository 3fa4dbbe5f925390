"""Measure how well a slanted bar's rectangle survives a mask of 28 x 28 in its upright box.

python -m benchmarks.rotated_boxes
"""

import cv2
import numpy as np

from mmdet_matrixnets.datasets.coverage import coverage
from mmdet_matrixnets.results.masks import paste, rotated_box

SHAPE = (6200, 6200)
BARS = ((300, 60), (300, 20), (300, 10), (1000, 10), (6000, 6))


def errors(length: int, width: int, is_rough: bool, random: np.random.Generator) -> list[float]:
    """Return the errors of length and width in percent, and of the angle in degrees."""
    angle = random.uniform(-90, 90)
    corners = cv2.boxPoints(((3100, 3100), (length, width), angle))
    box = np.r_[corners.min(0), corners.max(0)]
    box = box + is_rough * random.normal(0, 0.02, 4) * np.tile(box[2:] - box[:2], 2)
    grid = coverage([corners.ravel().tolist()], box, (28, 28))
    if is_rough:
        grid = cv2.GaussianBlur(grid, (0, 0), 0.6) * random.uniform(0.85, 1.15, grid.shape)
    *_, long, short, turn = rotated_box(paste(grid.clip(0, 1), box, SHAPE), box)
    return [100 * (long / length - 1), 100 * (short / width - 1), (turn - angle + 90) % 180 - 90]


def main() -> None:
    random = np.random.default_rng(0)
    print("Errors of length (%), width (%) and angle (degrees): the median, and the 95th centile")
    for is_rough in (False, True):
        for bar in BARS:
            found = np.abs([errors(*bar, is_rough, random) for _ in range(100)])
            columns = (f"{a:6.2f} {b:6.2f}" for a, b in np.quantile(found, (0.5, 0.95), 0).T)
            print(
                f"{'rough' if is_rough else 'exact'} {bar[0]:5} x {bar[1]:2}", *columns, sep=" | "
            )


if __name__ == "__main__":
    main()
