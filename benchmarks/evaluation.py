"""Scoring 5,000 images with 100 detections each, beside MMDetection's CocoMetric."""

import contextlib
import io
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from mmdet.datasets import CocoDataset
from mmdet.evaluation import CocoMetric
from mmengine.logging import MMLogger

from benchmarks.generated_coco import SIZE, generate
from benchmarks.timing import print_table, start, versus
from mmdet_matrixnets.evaluation import RatioCocoMetric

IMAGES, DETECTIONS = 5000, 100


def detections(content: dict) -> list[dict]:
    """Jittered copies of each image's boxes; the worse the copy, the lower its score."""
    rng = np.random.default_rng(0)
    truth: list[list] = [[] for _ in content["images"]]
    for entry in content["annotations"]:
        truth[entry["image_id"]].append([*entry["bbox"], entry["category_id"] - 1])
    samples = []
    for image_id, rows in enumerate(truth):
        copies = rng.choice(rows or [[0.0, 0, 9, 9, 0]], DETECTIONS)
        error = rng.random(DETECTIONS)
        boxes = np.hstack([copies[:, :2], copies[:, :2] + copies[:, 2:4]])
        boxes += rng.uniform(-0.4, 0.4, boxes.shape) * error[:, None] * np.tile(copies[:, 2:4], 2)
        labels = np.where(
            rng.random(DETECTIONS) < 0.3, rng.integers(80, size=DETECTIONS), copies[:, 4]
        )
        found = {
            "bboxes": boxes,
            "scores": (1 - error) * rng.random(DETECTIONS),
            "labels": labels.astype(int),
        }
        found = {key: torch.from_numpy(value) for key, value in found.items()}
        samples.append({"img_id": image_id, "ori_shape": SIZE[::-1], "pred_instances": found})
    return samples


def score(kind: type, path: Path, samples: list[dict]) -> tuple[float, dict]:
    began = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        metric = kind(ann_file=str(path))
        metric.dataset_meta = CocoDataset.METAINFO
        metric.process({}, samples)
        figures = metric.evaluate(len(samples))
    return time.perf_counter() - began, figures


def main() -> None:
    start(__doc__)
    MMLogger.get_instance("benchmark", log_level="ERROR")
    content = generate(IMAGES, with_polygons=False)
    samples = detections(content)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "truth.json")).write_text(json.dumps(content))
        (ours, found), (stock, expected) = (
            score(k, path, samples) for k in (RatioCocoMetric, CocoMetric)
        )
    # CocoMetric rounds to three decimals.
    same = all(abs(found[key] - value) <= 5.1e-4 for key, value in expected.items())
    row = [*versus(stock, ours), f"{'Yes' if same else 'No'}, AP {expected['coco/bbox_mAP']:.3f}"]
    print_table(
        "Evaluation", ["`CocoMetric`", "Ours, with ratio bins", "Speed-up", "Same figures"], [row]
    )


if __name__ == "__main__":
    main()
