"""Write generated images and their labels as a folder in COCO's format."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from ..files import OutputFolder

type Objects = list[tuple[int, list[int]]]  # The label and the xywh box of each.


def write_generated(
    root: Path,
    counts: Mapping[str, int],
    classes: Sequence[str],
    draw: Callable[[np.random.Generator], tuple[np.ndarray, Objects]],
) -> None:
    """Write ``counts[split]`` results of ``draw`` for each split. Each mask is its object's box."""
    rng = np.random.default_rng(0)
    out = OutputFolder(root, "--work-dir")
    categories = [{"id": index, "name": name} for index, name in enumerate(classes, 1)]
    for split, count in counts.items():
        images: list[dict] = []
        annotations: list[dict] = []
        for image_id in range(1, count + 1):
            image, objects = draw(rng)
            name, (height, width) = f"{split}_{image_id:04d}.png", image.shape[:2]
            with out.writing(f"images/{name}", durable=False) as partial:
                partial.write_bytes(cv2.imencode(".png", image)[1].tobytes())
            images.append({"id": image_id, "file_name": name, "width": width, "height": height})
            for label, box in objects:
                x1, y1, x2, y2 = box[0], box[1], box[0] + box[2], box[1] + box[3]
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": image_id,
                        "category_id": label + 1,
                        "bbox": box,
                        "area": box[2] * box[3],
                        "segmentation": [[x1, y1, x2, y1, x2, y2, x1, y2]],
                        "iscrowd": 0,
                    }
                )
        content = {"images": images, "annotations": annotations, "categories": categories}
        out.write_text(f"annotations/{split}.json", json.dumps(content), durable=False)
