"""Plant 20 errors in a folder's validation labels, and count those in review.csv's first 30 rows.

Run ``python -m benchmarks.planted_errors CHECKPOINT DIR``.
"""

import argparse
import copy
import dataclasses
import random
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from pycocotools import mask as mask_utils

from mmdet_matrixnets import Detector
from mmdet_matrixnets.datasets.coco_file import CocoFile
from mmdet_matrixnets.datasets.folder import Folder
from mmdet_matrixnets.evaluation.outcome import Outcome
from mmdet_matrixnets.evaluation.review import find_suspects

ERRORS, ROWS, PLANTINGS = 20, 30, 20


def plant(coco: CocoFile, rng: random.Random) -> tuple[CocoFile, list[dict]]:
    """Delete labels, add some at random places, and change classes, in equal shares."""
    entries, images = copy.deepcopy(coco.annotations), {i["id"]: i for i in coco.images}
    ids, planted = list(coco.category_ids.values()), []
    for number, entry in enumerate(rng.sample(entries, ERRORS)):
        match number % (3 if len(ids) > 1 else 2):
            case 0:
                entries.remove(entry)
            case 1:
                image, (*_, width, height) = images[entry["image_id"]], entry["bbox"]
                x, y = (
                    rng.uniform(0, image["width"] - width),
                    rng.uniform(0, image["height"] - height),
                )
                entry = entry | {"bbox": [x, y, width, height]}
                entries.append(entry)
            case 2:
                entry["category_id"] = rng.choice([i for i in ids if i != entry["category_id"]])
        planted.append(entry | {"file_name": images[entry["image_id"]]["file_name"]})
    return dataclasses.replace(coco, annotations=entries), planted


def is_listed(error: dict, rows: list[dict]) -> bool:
    boxes = [
        [row["x1"], row["y1"], row["x2"] - row["x1"], row["y2"] - row["y1"]]
        for row in rows
        if row["file_name"] == error["file_name"]
    ]
    return bool(boxes) and mask_utils.iou([error["bbox"]], boxes, [0] * len(boxes)).max() >= 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("data", type=Path)
    args = parser.parse_args()
    detector, split = Detector(args.checkpoint), Folder(args.data).require("val")
    # Outcome reads only these fields of a metric, so the model need not run for each planting.
    metric = SimpleNamespace(
        class_names=list(detector.classes),
        cat_ids=[split.coco.category_ids[name] for name in detector.classes],
        predictions={},
    )
    for image, path in zip(split.coco.images, split.image_paths(), strict=True):
        found = detector(path, 0)
        columns = {"bboxes": found.boxes, "scores": found.scores, "labels": found.labels}
        metric.predictions[image["id"]] = columns
    counts = []
    for seed in range(PLANTINGS):
        metric.truth, errors = plant(split.coco, random.Random(seed))
        rows = find_suspects(Outcome.of(metric))[:ROWS]
        counts.append(sum(is_listed(error, rows) for error in errors))
    print(f"Found {np.mean(counts):.1f} of {ERRORS}, from {min(counts)} to {max(counts)}.")


if __name__ == "__main__":
    main()
