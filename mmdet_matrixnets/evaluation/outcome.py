"""A metric's latest evaluation, laid out for analysis."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .coco_scores import in_order_of_ids
from .matching import Boxes, Matching, match
from .ratio_metric import RatioCocoMetric


@dataclass
class Outcome:
    """The matching of a split, and what its numbers stand for.

    Attributes:
        images: The COCO entry of each evaluated image.
        annotations: The COCO entries that the labels' ``sources`` index.
        masks: The run lengths that the detections' ``sources`` index, or None without masks.
    """

    matching: Matching
    classes: list[str]
    images: list[dict]
    annotations: list[dict]
    masks: list[dict] | None

    @classmethod
    def of(cls, metric: RatioCocoMetric) -> Self:
        images = in_order_of_ids([i for i in metric.truth.images if i["id"] in metric.predictions])
        numbers = {image["id"]: number for number, image in enumerate(images)}
        classes = {category: label for label, category in enumerate(metric.cat_ids)}
        entries = [
            entry
            for entry in metric.truth.annotations
            if entry["image_id"] in numbers and entry["category_id"] in classes
        ]
        corners = np.array([entry["bbox"] for entry in entries], float).reshape(-1, 4)
        corners[:, 2:] += corners[:, :2]
        truth = Boxes(
            np.array([numbers[entry["image_id"]] for entry in entries], int),
            corners,
            np.array([classes[entry["category_id"]] for entry in entries], int),
            np.ones(len(entries)),
            np.array([entry["area"] for entry in entries], float),
            np.arange(len(entries)),
        )
        is_crowd = np.array([entry["iscrowd"] for entry in entries], bool)
        predictions = [metric.predictions[image["id"]] for image in images]
        matching = match(
            truth.take(~is_crowd), truth.take(is_crowd), _stack(predictions), len(classes)
        )
        has_masks = all("masks" in each for each in predictions)
        masks = [mask for each in predictions for mask in each["masks"]] if has_masks else None
        return cls(matching, metric.class_names, images, entries, masks)


def _stack(predictions: list[dict]) -> Boxes:
    def column(key: str, empty: np.ndarray) -> np.ndarray:
        return np.concatenate([empty, *(each[key] for each in predictions)])

    corners, scores = column("bboxes", np.zeros((0, 4))), column("scores", np.zeros(0))
    counts = np.array([len(each["scores"]) for each in predictions], int)
    found = Boxes(
        np.arange(len(predictions)).repeat(counts),
        corners,
        column("labels", np.zeros(0, int)).astype(int),
        scores,
        (corners[:, 2:] - corners[:, :2]).prod(1),
        np.arange(len(scores)),
    )
    # A model on the verge of diverging must not end its run in the report.
    return found.take(np.isfinite(corners).all(1))
