"""What a detector found in one image."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from pycocotools import mask as mask_utils


@dataclass
class Detections:
    """N objects, best first, in pixels of the upright image.

    Attributes:
        boxes: (N, 4), as (x1, y1, x2, y2).
        scores: (N,).
        labels: (N,) indices into the detector's ``classes``.
        names: The class of each object.
        category_ids: The id that the training data gave each object's class.
        masks: (N, H, W) booleans, or None from a model without masks.
    """

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    names: list[str]
    category_ids: list[Any]
    masks: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def to_coco(self, image_id: Any) -> list[dict]:
        """Return entries in COCO's result format, with masks as run lengths."""
        boxes = self.boxes.astype(float)
        boxes[:, 2:] -= boxes[:, :2]
        rows = zip(self.category_ids, boxes.round(3).tolist(), self.scores.tolist(), strict=True)
        entries = [
            {"image_id": image_id, "category_id": category, "bbox": box, "score": round(score, 6)}
            | {"area": round(box[2] * box[3], 3), "iscrowd": 0}
            for category, box, score in rows
        ]
        for entry, mask in zip(entries, () if self.masks is None else self.masks, strict=False):
            runs = mask_utils.encode(np.asfortranarray(mask))
            entry["area"] = int(mask_utils.area(runs))
            entry["segmentation"] = {"size": runs["size"], "counts": runs["counts"].decode()}
        return entries
