"""Measure how well a slanted bar's length, width and angle come out of a predicted mask.

python -m benchmarks.rotated_boxes                # from ideal masks of 28 x 28
python -m benchmarks.rotated_boxes --minutes 4    # from a model trained on YOLO's oriented boxes
"""

import argparse
import tempfile
from pathlib import Path

import cv2
import numpy as np

import mmdet_matrixnets
from mmdet_matrixnets.datasets.coverage import coverage
from mmdet_matrixnets.results.masks import paste, rotated_box

IDEAL_BARS = ((300, 60), (300, 20), (300, 10), (1000, 10), (6000, 6))
SIDE = 384


def errors(found: np.ndarray, bar: np.ndarray) -> list[float]:
    """Compare two (x, y, length, width, angle): the sides in percent, and the angle in degrees."""
    return [*(100 * (found[2:4] / bar[2:4] - 1)), (found[4] - bar[4] + 90) % 180 - 90]


def corners_of(bar: np.ndarray) -> np.ndarray:
    return cv2.boxPoints((bar[:2], bar[2:4], bar[4]))


def print_errors(name: str, rows: list) -> None:
    columns = np.quantile(np.abs(rows), (0.5, 0.95), 0).T
    print(f"{name:28}", *(f"{median:6.2f} {high:6.2f}" for median, high in columns), sep=" | ")


def measure_ideal_masks(random: np.random.Generator) -> None:
    for length, width in IDEAL_BARS:
        rows = []
        for angle in random.uniform(-90, 90, 100):
            bar = np.array([3100, 3100, length, width, angle])
            corners = corners_of(bar)
            box = np.r_[corners.min(0), corners.max(0)]
            mask = paste(coverage([corners.ravel().tolist()], box, (28, 28)), box, (6200, 6200))
            rows.append(errors(np.array(rotated_box(mask, box)), bar))
        print_errors(f"{length} x {width}", rows)


def write_split(folder: Path, count: int, random: np.random.Generator) -> dict[Path, np.ndarray]:
    """Draw three bars on each of some noisy images. Return each image's (3, 5) bars."""
    (folder / "images").mkdir(parents=True)
    (folder / "labels").mkdir()
    truth = {}
    for number in range(count):
        image = cv2.resize(random.integers(20, 110, (6, 6), np.uint8), (SIDE, SIDE))
        bars = random.uniform((0, 0, 60, 5, -90), (1, 1, 240, 20, 90), (3, 5))
        reach = (bars[:, 2:3] + bars[:, 3:4]) / 2
        bars[:, :2] = reach + bars[:, :2] * (SIDE - 2 * reach)
        pixels, rows = image + random.normal(0, 8, image.shape), []
        for corners in map(corners_of, bars):
            shares = coverage([corners.ravel().tolist()], (0, 0, SIDE, SIDE), image.shape)
            pixels += shares * (random.uniform(150, 250) - pixels)
            rows.append(" ".join(["0", *(f"{value / SIDE:.6f}" for value in corners.flat)]))
        path = folder / f"images/{number}.png"
        cv2.imwrite(str(path), pixels.clip(0, 255).astype(np.uint8))
        (folder / f"labels/{number}.txt").write_text("\n".join(rows))
        truth[path] = bars
    return truth


def measure_a_model(root: Path, minutes: float, random: np.random.Generator) -> None:
    write_split(root / "data/train", 300, random)
    write_split(root / "data/val", 20, random)
    (root / "data/classes.txt").write_text("bar")
    run = mmdet_matrixnets.train(data=root / "data", work_dir=root / "run", minutes=minutes)
    detector, rows, count = mmdet_matrixnets.Detector(run.best), [], 0
    for path, bars in write_split(root / "test", 50, random).items():
        found, count = detector(path), count + len(bars)
        for bar in bars if len(found) else ():
            corners = corners_of(bar)
            gaps = np.abs(found.boxes - np.r_[corners.min(0), corners.max(0)]).max(1)
            if gaps.min() < 0.15 * bar[2]:
                rows.append(errors(found.rotated_boxes[gaps.argmin()], bar))
    print_errors(f"{len(rows)} of {count} bars found", rows or [[np.nan] * 3])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, help="train a model for this long")
    parser.add_argument("--out", type=Path, help="a new folder that keeps the data and the run")
    args, random = parser.parse_args(), np.random.default_rng(0)
    if args.minutes:
        with tempfile.TemporaryDirectory() as folder:
            measure_a_model(args.out or Path(folder), args.minutes, random)
    else:
        measure_ideal_masks(random)
    print("These are the median and the 95th centile of the errors of length (%), width (%) and")
    print("angle (degrees).")


if __name__ == "__main__":
    main()
