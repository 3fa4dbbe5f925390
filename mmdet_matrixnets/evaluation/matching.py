"""Pair a split's detections with its labels, once for every analysis of the report."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pycocotools import mask as mask_utils

HIT_IOU = 0.5


class Boxes(NamedTuple):
    """N labels or detections, from all images of a split.

    Attributes:
        images: (N,) the number of each one's image.
        corners: (N, 4), as (x1, y1, x2, y2) in that image's pixels.
        classes: (N,).
        scores: (N,), which are 1 for labels.
        areas: (N,), of the mask for a label that has one, as in COCO.
        sources: (N,) the place of each in the list that it came from.
    """

    images: np.ndarray
    corners: np.ndarray
    classes: np.ndarray
    scores: np.ndarray
    areas: np.ndarray
    sources: np.ndarray

    @property
    def sides(self) -> np.ndarray:
        return self.corners[:, 2:] - self.corners[:, :2]

    def take(self, rows: np.ndarray) -> "Boxes":
        return Boxes(*(column[rows] for column in self))


class Pairs(NamedTuple):
    """The rows of a detection and of a label that overlap, and their IoU. Each is (P,)."""

    found: np.ndarray
    labels: np.ndarray
    ious: np.ndarray

    def take(self, rows: np.ndarray) -> "Pairs":
        return Pairs(*(column[rows] for column in self))


@dataclass
class Matching:
    """Which detection hits which label.

    Detections choose in the order of their scores, so a threshold changes no hit above it.

    Attributes:
        found: The detections, best first, without those that a crowd excuses.
        pairs: Every overlap, of any two classes.
        targets: For each detection, the row of the label that it hits, or -1.
    """

    labels: Boxes
    found: Boxes
    pairs: Pairs
    targets: np.ndarray
    class_count: int

    @property
    def agrees(self) -> np.ndarray:
        """(P,) whether the two of each pair have the same class."""
        return self.found.classes[self.pairs.found] == self.labels.classes[self.pairs.labels]

    def is_found(self, score_thr: float = -np.inf) -> np.ndarray:
        """Return for each label whether a detection of at least this score hits it."""
        hit = self.targets[(self.targets >= 0) & (self.found.scores >= score_thr)]
        return np.bincount(hit, minlength=len(self.labels.classes)) > 0


def match(labels: Boxes, crowds: Boxes, found: Boxes, class_count: int) -> Matching:
    """Match as COCO does at IoU 0.5, but with no cap on the detections of an image."""
    found = found.take(np.lexsort((found.images, -found.scores)))
    pairs = _overlaps(found, labels)
    agrees = found.classes[pairs.found] == labels.classes[pairs.labels]
    targets = assign(pairs.take(agrees & (pairs.ious >= HIT_IOU)), len(found.scores))

    inside = _overlaps(found, crowds, of_found_area=True)
    agrees = found.classes[inside.found] == crowds.classes[inside.labels]
    counted = np.ones(len(targets), bool)
    counted[inside.found[agrees & (inside.ious >= HIT_IOU)]] = False
    counted |= targets >= 0
    pairs = pairs.take(counted[pairs.found])
    pairs = pairs._replace(found=(counted.cumsum() - 1)[pairs.found])
    return Matching(labels, found.take(counted), pairs, targets[counted], class_count)


def assign(pairs: Pairs, count: int) -> np.ndarray:
    """Let each of ``count`` detections in turn take the closest free label; -1 if there is none."""
    # Of two equally close labels, COCO takes the later.
    pairs = pairs.take(np.lexsort((-pairs.labels, -pairs.ious, pairs.found)))
    targets, taken = [-1] * count, set()
    for row, label in zip(pairs.found.tolist(), pairs.labels.tolist(), strict=True):
        if targets[row] < 0 and label not in taken:
            targets[row] = label
            taken.add(label)
    return np.array(targets, int)


def largest(rows: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """Return the largest of the values that belong to each of ``count`` rows, and at least 0."""
    result = np.zeros(count)
    np.maximum.at(result, rows, values)
    return result


def _overlaps(found: Boxes, labels: Boxes, of_found_area: bool = False) -> Pairs:
    """Return the pairs that overlap, with their IoU or the covered share of the detection."""
    found_boxes, label_boxes = (np.hstack([b.corners[:, :2], b.sides]) for b in (found, labels))
    found_rows = _rows_by_image(found.images)
    parts: list[tuple] = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    for image, columns in _rows_by_image(labels.images).items():
        if (rows := found_rows.get(image)) is not None:
            flags = [of_found_area] * len(columns)
            ious = mask_utils.iou(found_boxes[rows], label_boxes[columns], flags)
            down, across = np.nonzero(ious > 0)
            parts.append((rows[down], columns[across], ious[down, across]))
    return Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def _rows_by_image(images: np.ndarray) -> dict[int, np.ndarray]:
    order = np.argsort(images, kind="stable")
    numbers, starts = np.unique(images[order], return_index=True)
    return dict(zip(numbers.tolist(), np.split(order, starts)[1:], strict=True))
