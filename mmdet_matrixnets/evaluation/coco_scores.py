"""Score detections against a COCO file, by object size and by dimension ratio."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from ..datasets.coco_file import CocoFile

SIZE_RANGES = {"": (0, 1e10), "_s": (0, 32**2), "_m": (32**2, 96**2), "_l": (96**2, 1e10)}
# Longer side / shorter side. A bin includes its lower edge and not its upper one.
RATIO_BINS = {
    "1-1.5": (1, 1.5),
    "1.5-2.5": (1.5, 2.5),
    "2.5-3.5": (2.5, 3.5),
    "3.5+": (3.5, 1e10),
    "10+": (10, 1e10),
}


@dataclass
class CocoScores:
    """The precision and recall tables of one evaluation; -1 where there is no ground truth.

    Attributes:
        precision: By size or ratio suffix, (IoU threshold, recall, class) at the largest cap.
        recall: By size suffix, (IoU threshold, class, cap).
    """

    iou_thrs: np.ndarray
    max_dets: Sequence[int]
    precision: dict[str, np.ndarray]
    recall: dict[str, np.ndarray]

    def average_precision(self, label: int | None = None) -> dict[str, float]:
        """Return AP under MMDetection's names, then by ratio, for one class or over all."""
        tables = {
            suffix: table if label is None else table[..., label]
            for suffix, table in self.precision.items()
        }
        at_iou = {f"_{iou}": tables[""][np.isclose(self.iou_thrs, iou / 100)] for iou in (50, 75)}
        ordered = {"": tables[""]} | at_iou | tables
        return {f"mAP{suffix}": _mean(table) for suffix, table in ordered.items()}

    def average_recall(self) -> dict[str, float]:
        """Return AR at each cap, then by size at the largest."""
        caps = {f"AR@{cap}": self.recall[""][..., i] for i, cap in enumerate(self.max_dets)}
        sizes = {f"AR{s}@{self.max_dets[-1]}": table[..., -1] for s, table in self.recall.items()}
        return {name: _mean(table) for name, table in (caps | sizes).items()}


def score_detections(
    truth: CocoFile,
    detections: Sequence[dict],
    category_ids: Sequence,
    iou_type: str,
    iou_thrs: Sequence[float],
    max_dets: Sequence[int],
) -> CocoScores:
    """Match detections in COCO's result format, with their ``area``, to the truth.

    A ratio bin works as a size range does: ground truth outside it is ignored, with the
    detections that match it, and so are unmatched detections whose own box is outside it.

    Args:
        detections: There may be none.
        category_ids: The id of each label.
        iou_type: "bbox" or "segm".
        max_dets: Rising caps on the detections of one class in one image.
    """
    # The evaluator needs integer ids, and reads an annotation id of 0 as "unmatched".
    by_id = in_order_of_ids(truth.images)
    image_index = {image["id"]: index for index, image in enumerate(by_id)}
    labels = {category: label for label, category in enumerate(category_ids)}

    def dataset(entries: Sequence[dict]) -> COCO:
        annotations = [
            entry
            | {
                "id": number,
                "image_id": image_index[entry["image_id"]],
                "category_id": labels[entry["category_id"]],
            }
            for number, entry in enumerate(entries, 1)
            if entry["category_id"] in labels
        ]
        images = [image | {"id": index} for index, image in enumerate(by_id)]
        categories = [{"id": label} for label in range(len(category_ids))]
        return COCO({"images": images, "annotations": annotations, "categories": categories})

    def evaluate(true: COCO, detected: COCO, ranges: dict, caps: Sequence[int]) -> dict:
        evaluator = COCOeval_faster(true, detected, iou_type)
        evaluator.params.iouThrs = np.asarray(iou_thrs)
        evaluator.params.maxDets = list(caps)
        evaluator.params.areaRng = [list(bounds) for bounds in ranges.values()]
        evaluator.params.areaRngLbl = list(ranges)
        evaluator.evaluate()
        evaluator.accumulate()
        return evaluator.eval

    true, detected = dataset(truth.annotations), dataset(detections)
    by_size = evaluate(true, detected, SIZE_RANGES, max_dets)
    # The evaluator's ranges include both ends, and compare whatever stands in "area".
    bins = {f"_{name}": (low, math.nextafter(high, 0)) for name, (low, high) in RATIO_BINS.items()}
    for entry in chain(true.anns.values(), detected.anns.values()):
        entry["area"] = _ratio(entry)
    by_ratio = evaluate(true, detected, bins, max_dets[-1:])
    precision = {
        suffix: result["precision"][..., index, -1]
        for result, ranges in ((by_size, SIZE_RANGES), (by_ratio, bins))
        for index, suffix in enumerate(ranges)
    }
    recall = {suffix: by_size["recall"][:, :, index] for index, suffix in enumerate(SIZE_RANGES)}
    return CocoScores(np.asarray(iou_thrs), max_dets, precision, recall)


def in_order_of_ids(images: Sequence[dict]) -> list[dict]:
    """Sort images as COCO does, since detections with tied scores fall in their order."""
    return sorted(images, key=lambda image: (isinstance(image["id"], str), image["id"]))


def _ratio(entry: dict) -> float:
    """Return the box's dimension ratio, or 0, which is in no bin, for a box without area."""
    _, _, width, height = entry["bbox"]
    if width <= 0 or height <= 0:
        return 0.0
    return width / height if width > height else height / width


def _mean(table: np.ndarray) -> float:
    valid = table[table > -1]
    return float(valid.mean()) if valid.size else -1.0
