"""Scoring 5,000 images with 100 detections each, beside CocoMetric, and the report on them."""

import contextlib
import io
import json
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from mmdet.datasets import CocoDataset
from mmdet.evaluation import CocoMetric
from mmengine.logging import MMLogger

from benchmarks.generated_coco import SIZE, generate
from benchmarks.timing import print_table, start, versus
from mmdet_matrixnets.datasets.coco_dataset import CocoFileDataset
from mmdet_matrixnets.datasets.scaling import Scaling
from mmdet_matrixnets.evaluation import RatioCocoMetric
from mmdet_matrixnets.evaluation.page import render_report
from mmdet_matrixnets.evaluation.report import describe_evaluation
from mmdet_matrixnets.evaluation.review import review_csv

IMAGES, TRAINING_IMAGES, DETECTIONS = 5000, 20_000, 100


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


def write_split(folder: Path, count: int) -> tuple[dict, CocoFileDataset]:
    """Write labels, and files that are links to a few images of noise."""
    content = generate(count, with_polygons=False)
    folder.mkdir()
    (path := folder / "truth.json").write_text(json.dumps(content))
    rng = np.random.default_rng(count)
    for image in content["images"]:
        file = folder / image["file_name"]
        if image["id"] < 50:
            noise = rng.integers(256, size=(120, 160, 3), dtype=np.uint8)
            cv2.imwrite(str(file), cv2.resize(noise, SIZE))
        else:
            file.hardlink_to(folder / content["images"][image["id"] % 50]["file_name"])
    return content, CocoFileDataset(ann_file=str(path), data_prefix={"img": str(folder)})


def score(kind: type, path: str, samples: list[dict]) -> tuple[float, dict, CocoMetric]:
    began = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        metric = kind(ann_file=path)
        metric.dataset_meta = CocoDataset.METAINFO
        metric.process({}, samples)
        figures = metric.evaluate(len(samples))
    return time.process_time() - began, figures, metric


def report(metric: CocoMetric, dataset: CocoDataset, training_set: CocoDataset) -> list[str]:
    """Return the time that the history, the page and review.csv take, and the page's size."""
    began = time.process_time()
    best = describe_evaluation(metric, dataset, training_set, scaling=Scaling())
    history = {"losses": [], "validations": [], "best": {"iter": 1, **best}}
    page, *_ = render_report("benchmark", history), review_csv(best), json.dumps(history)
    return [f"{time.process_time() - began:.1f} s", f"{len(page.encode()) / 1e6:.1f} MB"]


def main() -> None:
    start(__doc__)
    MMLogger.get_instance("benchmark", log_level="ERROR")
    with tempfile.TemporaryDirectory() as folder:
        content, dataset = write_split(Path(folder, "val"), IMAGES)
        _, training_set = write_split(Path(folder, "train"), TRAINING_IMAGES)
        samples = detections(content)
        ours, found, metric = score(RatioCocoMetric, dataset.ann_file, samples)
        # Only a run's first report surveys the training set.
        rows = ([name, *report(metric, dataset, training_set)] for name in ("First", "Later"))
        print_table("The report", ["Report of a run", "CPU time", "Page"], rows)
        del metric
        stock, expected, _ = score(CocoMetric, dataset.ann_file, samples)
    # CocoMetric rounds to three decimals.
    same = all(abs(found[key] - value) <= 5.1e-4 for key, value in expected.items())
    row = [*versus(stock, ours), f"{'Yes' if same else 'No'}, AP {expected['coco/bbox_mAP']:.3f}"]
    print_table(
        "Evaluation", ["`CocoMetric`", "Ours, with ratio bins", "Speed-up", "Same figures"], [row]
    )


if __name__ == "__main__":
    main()
