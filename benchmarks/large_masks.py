"""Measure the time and memory that masks take on large images.

python -m benchmarks.large_masks load     # a training sample of 12 megapixels with 100 polygons
python -m benchmarks.large_masks write    # 500 masks on 80 megapixels, beyond the image itself
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import supervision  # noqa: F401  Its import is no part of the figures.

from mmdet_matrixnets.files import OutputFolder
from mmdet_matrixnets.inference.label_folder import LabelFolder
from mmdet_matrixnets.inference.sinks import CocoWriter, Pictures, Sink
from mmdet_matrixnets.results import Detections
from mmdet_matrixnets.results.origin import Origin

SHAPE = (8000, 10_000)


def detect(origin: Origin) -> Detections:
    """Make up 480 discs, 19 lines across the whole image, and one disc that fills it."""
    random = np.random.default_rng(0)
    starts = random.uniform(0, 0.95, (500, 2)) * SHAPE[::-1]
    boxes = np.hstack([starts, starts + np.exp(random.uniform(2, 6, (500, 1)))])
    boxes[:20] = (0, 0, *SHAPE[::-1]) + random.uniform(0, 900, (20, 4)) * (1, 1, -1, -1)
    masks = np.stack([cv2.circle(np.zeros((28, 28), np.float32), (14, 14), 13, [1], -1)] * 500)
    masks[1:20] = np.eye(28) / 20
    return Detections.of_arrays(boxes, np.ones(500), np.zeros(500, int), masks, ["a"], [1], origin)


def measure_writing() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, pixels = Path(folder, "a.jpg"), np.full((*SHAPE, 3), 128, np.uint8)
        cv2.imwrite(str(path), pixels)
        held, began = _reset_peak(), time.process_time()

        def report(step: str) -> None:
            nonlocal began
            print(f"{step:17}{time.process_time() - began:5.1f} s, peak +{_peak_mb() - held} MB")
            began = time.process_time()

        found = detect(Origin(SHAPE, path, pixels=pixels))
        report("run lengths")
        out = OutputFolder(Path(folder, "out"))
        sinks: dict[str, Sink] = {
            "predictions.json": CocoWriter(out, "predictions.json", {"a": 1}),
            "picture": Pictures(out, 0, 1),
        }
        for kind in ("yolo", "yolo-obb", "voc", "labelme", "csv", "coco"):
            sinks[kind] = LabelFolder(out, kind, {"a": 1}, 0, [path.name])
        for name, sink in sinks.items():
            with sink:
                sink.add(path.name, found)
            report(name)


def measure_loading() -> None:
    from mmdet.registry import DATASETS

    from mmdet_matrixnets.compat.registries import mmdet_scope
    from mmdet_matrixnets.recipes.options import TrainingOptions
    from mmdet_matrixnets.recipes.training import plan_training

    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for split in ("train", "val"):
            cv2.imwrite(f"{folder}/{split}.jpg", np.full((3000, 4000, 3), 128, np.uint8))
            triangles = random.uniform(0, 2500, (100, 1, 2)) + random.uniform(0, 500, (100, 3, 2))
            content = {
                "images": [{"id": 1, "file_name": f"{split}.jpg"}],
                "categories": [{"id": 1, "name": "a"}],
                "annotations": [
                    {"image_id": 1, "category_id": 1, "segmentation": [polygon]}
                    for polygon in triangles.reshape(-1, 6).tolist()
                ],
            }
            Path(folder, f"{split}.json").write_text(json.dumps(content))
        for config in ("xmask_rcnn_r18_x19_small", None, "xmask_rcnn_r50_x19"):
            options = TrainingOptions(config=config, data=folder, work_dir=f"{folder}/run")
            with mmdet_scope():
                dataset = DATASETS.build(plan_training(options).cfg.train_dataloader.dataset)
            held = _reset_peak()
            masks = dataset[0]["data_samples"].gt_instances.masks.masks
            print(f"{config or 'automatic recipe':25} {masks.shape}, peak +{_peak_mb() - held} MB")


def _reset_peak() -> int:
    """Make Linux forget this process's peak, and return the megabytes that it holds now."""
    Path("/proc/self/clear_refs").write_text("5")
    return _peak_mb()


def _peak_mb() -> int:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) >> 10


def main() -> None:
    jobs = {"load": measure_loading, "write": measure_writing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    jobs[parser.parse_args().job]()


if __name__ == "__main__":
    main()
