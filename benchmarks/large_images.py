"""Compare prediction on whole large images with the same weights under supervision's slicer.

Run ``python -m benchmarks.large_images CHECKPOINT DIR``. The slicer's setting is chosen on the very
images that it is scored on, which favours it.
"""

import argparse
import itertools
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import supervision as sv

from mmdet_matrixnets import Detector
from mmdet_matrixnets.datasets.coco_file import CocoFile
from mmdet_matrixnets.datasets.folder import Folder
from mmdet_matrixnets.datasets.images import read_image
from mmdet_matrixnets.evaluation.coco_scores import score_detections

from .timing import hardware, milliseconds, print_table, time_each

Detect = Callable[[np.ndarray], sv.Detections]
_THRESHOLDS = np.linspace(0.5, 0.95, 10).tolist()
_MOSAIC = (3200, 4000)
# Merging joins the pieces of an object, but also lets the faintest box spoil a good one.
_FILTERS = [("non_max_suppression", metric, 0.5, 0.01) for metric in ("IOU", "IOS")] + [
    ("non_max_merge", "IOS", overlap, score) for overlap in (0.02, 0.1, 0.5) for score in (0.1, 0.3)
]


class Picture(NamedTuple):
    pixels: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray


def read_pictures(data: Path, detector: Detector) -> Iterator[Picture]:
    """Yield the validation images at the model's scale, so that no slice is resized again."""
    split, scaling = Folder(data).require("val"), detector.network.prepare.scaling
    label_of = {split.coco.category_ids[name]: i for i, name in enumerate(detector.classes)}
    for image, path in zip(split.coco.images, split.image_paths(), strict=True):
        entries = [entry for entry in split.coco.annotations if entry["image_id"] == image["id"]]
        pixels = scaling.resize(read_image(path))
        factors = np.divide(pixels.shape[1::-1], (image["width"], image["height"]))
        boxes = np.reshape([entry["bbox"] for entry in entries], (-1, 2, 2)).cumsum(1) * factors
        labels = np.array([label_of[entry["category_id"]] for entry in entries], int)
        yield Picture(pixels, boxes.reshape(-1, 4), labels)


def mosaic(pictures: tuple[Picture, ...], columns: int) -> Picture:
    height, width = pictures[0].pixels.shape[:2]
    lines = itertools.batched(pictures, columns)
    pixels = cv2.vconcat([cv2.hconcat([each.pixels for each in line]) for line in lines])
    boxes = [
        each.boxes + np.tile([place % columns * width, place // columns * height], 2)
        for place, each in enumerate(pictures)
    ]
    return Picture(pixels, np.concatenate(boxes), np.concatenate([p.labels for p in pictures]))


def score(pictures: list[Picture], found: list[sv.Detections], side: int) -> list[float]:
    """Return AP, AP50, and the AP50 of objects longer than ``side``, which is -100 without any."""

    def entries(image: int, boxes: np.ndarray, labels: np.ndarray) -> list[dict]:
        sizes = boxes[:, 2:] - boxes[:, :2]
        rows = zip(np.hstack([boxes[:, :2], sizes]).tolist(), labels.tolist(), strict=True)
        # The range of large objects begins at an area of 96 squared, so it picks the long ones.
        areas = 96**2 * sizes.max(1) / side
        return [
            {"image_id": image, "category_id": label, "bbox": box, "area": area, "iscrowd": 0}
            for (box, label), area in zip(rows, areas.tolist(), strict=True)
        ]

    truth = [e for i, each in enumerate(pictures) for e in entries(i, each.boxes, each.labels)]
    detections = [
        entry | {"score": confidence}
        for image, each in enumerate(found)
        if len(each)
        for entry, confidence in zip(
            entries(image, each.xyxy, each.class_id), each.confidence.tolist(), strict=True
        )
    ]
    coco = CocoFile([{"id": image} for image in range(len(pictures))], [], truth)
    labels = sorted({entry["category_id"] for entry in truth})
    scores = score_detections(coco, detections, labels, "bbox", _THRESHOLDS, (1, 10, 10_000))
    whole, long = scores.average_precision(), scores.precision["_l"][0]
    long_ap50 = long[long > -1].mean() if (long > -1).any() else -1
    return [100 * whole["mAP"], 100 * whole["mAP_50"], 100 * long_ap50]


def slicer(detect: Detect, side: int, overlap: float, setting: tuple) -> sv.InferenceSlicer:
    kind, metric, threshold, least_score = setting

    def callback(tile: np.ndarray) -> sv.Detections:
        found = detect(tile)
        return found[found.confidence >= least_score]

    return sv.InferenceSlicer(callback, side, int(side * overlap), kind, threshold, metric)


def remembering(detect: Detect) -> Detect:
    """Let the slicer's filters share one pass of the model over each slice."""
    known: dict[int, sv.Detections] = {}

    def remembered(tile: np.ndarray) -> sv.Detections:
        if (key := hash(tile.tobytes())) not in known:
            known[key] = detect(tile)
        return known[key]

    return remembered


def accuracy_rows(detect: Detect, pictures: list[Picture], sides: list[int]) -> Iterator[list]:
    def each(function: Detect) -> list[sv.Detections]:
        return [function(picture.pixels) for picture in pictures]

    def figures(found: list[sv.Detections], side: int) -> list[str]:
        return [f"{value:.1f}" if value >= 0 else "" for value in score(pictures, found, side)]

    whole, remembered = each(detect), remembering(detect)
    for side in sides:
        settings = itertools.product((0.2, 0.4), _FILTERS)
        results = {setting: each(slicer(remembered, side, *setting)) for setting in settings}
        best = max(results, key=lambda setting: score(pictures, results[setting], side)[0])
        calls = {"whole": detect, "sliced": slicer(detect, side, *best)}
        sample = pictures[: math.ceil(10**7 / pictures[0].pixels[..., 0].size)]
        times = time_each(calls, [picture.pixels for picture in sample])
        for name, found in (("whole", whole), ("sliced", results[best])):
            label = f"slices of {side}, {best}" if name == "sliced" else name
            yield [label, *figures(found, side), milliseconds(times[name])]


def growth_rows(detect: Detect, picture: Picture) -> Iterator[list]:
    detect(picture.pixels)
    for megapixels in (8, 20, 80):
        height = round(math.sqrt(megapixels * 0.8e6))
        shape = (height, round(1.25 * height))
        repeats = [math.ceil(n / own) for n, own in zip(shape, picture.pixels.shape, strict=False)]
        pixels = np.tile(picture.pixels, (*repeats, 1))[: shape[0], : shape[1]].copy()
        began = time.perf_counter()
        detect(pixels)
        seconds = time.perf_counter() - began
        yield [megapixels, milliseconds(seconds), milliseconds(seconds / megapixels)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--mosaic", action="store_true", help="join images into 4,000 x 3,200")
    parser.add_argument("--sides", type=int, nargs="*", default=[640, 1024], help="of the slices")
    parser.add_argument("--growth", action="store_true", help="also time 8 to 80 megapixels")
    args = parser.parse_args()
    pictures = list(read_pictures(args.data, Detector(args.checkpoint)))
    detector = Detector(args.checkpoint, scale=1)

    def detect(pixels: np.ndarray) -> sv.Detections:
        return detector(pixels, 0).to_supervision()

    print(f"\nMeasured on {hardware(detector.device)}.")
    if args.mosaic:
        single = score(pictures, [detect(picture.pixels) for picture in pictures], 1)
        print(f"\nThe single images have AP {single[0]:.1f} and AP50 {single[1]:.1f}.")
        first = Folder(args.data).require("val").coco.images[0]
        rows, columns = _MOSAIC[0] // first["height"], _MOSAIC[1] // first["width"]
        groups = zip(*[iter(pictures)] * (rows * columns), strict=False)
        pictures = [mosaic(group, columns) for group in groups]
    header = ["Route", "AP", "AP50", "AP50, longer than a slice", "Time for an image"]
    print_table(args.data.name, header, accuracy_rows(detect, pictures, args.sides))
    if args.growth:
        header = ["Megapixels", "Time", "For each megapixel"]
        print_table("Time by size", header, growth_rows(detect, pictures[0]))


if __name__ == "__main__":
    main()
