"""Train a YOLO model from random weights for a given time, and score it with our metric.

Ultralytics is under the AGPL and is no dependency of this project. Install it in an environment of
your own beside this package, and run ``python -m benchmarks.yolo_peer DIR WORK_DIR --minutes N``.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
from ultralytics import YOLO

from mmdet_matrixnets.datasets.folder import Folder
from mmdet_matrixnets.datasets.split import Split
from mmdet_matrixnets.evaluation.coco_scores import score_detections
from mmdet_matrixnets.results import Detections
from mmdet_matrixnets.results.origin import Origin


def write_split(split: Split, root: Path, name: str, classes: list[str]) -> None:
    labels = {split.coco.category_ids.get(each): label for label, each in enumerate(classes)}
    for folder in ("images", "labels"):
        (root / folder / name).mkdir(parents=True)
    for image, path in zip(split.coco.images, map(Path, split.image_paths()), strict=True):
        entries = [e for e in split.coco.annotations if e["image_id"] == image["id"]]
        boxes = np.reshape([e["bbox"] for e in entries], (-1, 2, 2)).cumsum(1).reshape(-1, 4)
        kinds = np.array([labels[e["category_id"]] for e in entries], int)
        origin = Origin((image["height"], image["width"]))
        truth = Detections.of_arrays(boxes, kinds * 0.0, kinds, None, classes, classes, origin)
        (root / "images" / name / f"{image['id']}{path.suffix}").symlink_to(path)
        (root / "labels" / name / f"{image['id']}.txt").write_text(truth.to_yolo())


def score(model: YOLO, split: Split, ids: list, size: int) -> dict[str, float]:
    found = []
    for image, path in zip(split.coco.images, split.image_paths(), strict=True):
        (result,) = model.predict(path, imgsz=size, conf=0.001, verbose=False)
        for x1, y1, x2, y2, confidence, label in result.boxes.data.tolist():
            box = {
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "score": confidence,
                "area": (x2 - x1) * (y2 - y1),
            }
            found.append({"image_id": image["id"], "category_id": ids[int(label)], **box})
    thresholds = np.linspace(0.5, 0.95, 10).tolist()
    scores = score_detections(split.coco, found, ids, "bbox", thresholds, (1, 10, 300))
    return scores.average_precision()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--model", default="yolo11n.yaml")
    parser.add_argument("--size", type=int, default=640)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--text", action="store_true", help="rectangular batches, and no flips")
    args = parser.parse_args()

    folder, root = Folder(args.data), args.work_dir.resolve()
    train, val = folder.require("train"), folder.require("val")
    classes = list(train.coco.category_ids)
    write_split(train, root, "train", classes)
    write_split(val, root, "val", classes)
    description = {"train": "images/train", "val": "images/val", "names": classes}
    (root / "data.yaml").write_text(json.dumps({"path": str(root), **description}))

    model, threads = YOLO(args.model), torch.get_num_threads()
    # Ultralytics chooses its own number of threads, which must be ours for equal time to be fair.
    model.add_callback("on_train_start", lambda _: torch.set_num_threads(threads))
    began = time.perf_counter()
    model.train(
        data=root / "data.yaml",
        project=root,
        time=args.minutes / 60,
        imgsz=args.size,
        batch=args.batch,
        # The defaults suit long runs: they step once in 64 images, and warm up for three epochs.
        nbs=args.batch,
        optimizer="AdamW",
        lr0=0.002,
        momentum=0.9,
        warmup_epochs=0.5,
        warmup_bias_lr=0.0,
        mosaic=0.0,
        cache="ram",
        val=False,
        plots=False,
        **({"rect": True, "fliplr": 0.0} if args.text else {}),
    )
    minutes = (time.perf_counter() - began) / 60
    ids = [val.coco.category_ids.get(name) for name in classes]
    print(json.dumps({"minutes": minutes, **score(model, val, ids, args.size)}))


if __name__ == "__main__":
    main()
