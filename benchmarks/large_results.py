"""Measure what it takes to write 500 masks on an image of 80 megapixels, beyond the image itself.

python -m benchmarks.large_results
"""

import resource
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


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path, pixels = Path(folder, "a.jpg"), np.full((*SHAPE, 3), 128, np.uint8)
        cv2.imwrite(str(path), pixels)
        held, began = _peak_mb(), time.process_time()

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


def _peak_mb() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10


if __name__ == "__main__":
    main()
