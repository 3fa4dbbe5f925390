"""Annotations with the counts and proportions of COCO's, for the benchmarks that need no model."""

import numpy as np
from mmdet.datasets import CocoDataset

SIZE = (640, 480)


def generate(images: int, with_polygons: bool) -> dict:
    """Return a COCO file's content: 7.3 boxes an image, and classes as uneven as COCO's."""
    rng = np.random.default_rng(0)
    count = round(images * 860 / 118)
    sizes = np.minimum(
        65 * np.exp(rng.normal(size=(count, 1)) + rng.normal(0, 0.38, (count, 2))), SIZE
    )
    boxes = np.hstack([rng.random((count, 2)) * (SIZE - sizes), sizes]).round(2)
    labels = (80 * rng.random(count) ** 3).astype(int) + 1
    owners = rng.integers(images, size=count)
    annotations = [
        {
            "id": i,
            "image_id": owner,
            "category_id": label,
            "bbox": box,
            "area": box[2] * box[3],
            "iscrowd": 0,
        }
        for i, (owner, label, box) in enumerate(
            zip(owners.tolist(), labels.tolist(), boxes.tolist(), strict=True), 1
        )
    ]
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    circle = (1 + np.stack([np.cos(angles), np.sin(angles)], 1)) / 2
    for entry, box in zip(annotations if with_polygons else [], boxes, strict=False):
        entry["segmentation"] = [(box[:2] + circle * box[2:]).round(2).ravel().tolist()]
    return {
        "info": {},
        "images": [
            {"id": i, "file_name": f"{i}.jpg", "width": SIZE[0], "height": SIZE[1]}
            for i in range(images)
        ],
        "categories": [
            {"id": i, "name": name} for i, name in enumerate(CocoDataset.METAINFO["classes"], 1)
        ],
        "annotations": annotations,
    }
