"""Rank the labels that are most likely to be wrong."""

from collections import defaultdict

import numpy as np
from pycocotools import mask as mask_utils

from ..results.label_formats import spreadsheet_text
from .matching import HIT_IOU, Matching, largest
from .outcome import Outcome

PROBLEMS = ("wrong class", "missing box", "box on nothing")
_COLUMNS = (
    *("file_name", "problem", "suspicion", "labelled_as", "detected_as", "score"),
    *("x1", "y1", "x2", "y2", "annotation_id"),
)
_MOST_ROWS = 1000
_LEAST_SUSPICION = 0.3
# Each further row of an image counts for less, so that one bad image cannot fill the list.
_REPEAT_FACTOR = 0.9
# The estimate of a coarser group weighs as much as this many labels of a finer one.
_PRIOR_LABELS = 3
# Suspicions, the rows of their labels and the rows of their detections.
type _Suspects = tuple[np.ndarray, np.ndarray, np.ndarray]


def review_csv(evaluation: dict) -> str:
    """Return the text of review.csv for what ``describe_evaluation`` returned."""
    rows = ([row[column] for column in _COLUMNS] for row in evaluation.get("review", ()))
    return spreadsheet_text([_COLUMNS, *rows])


def find_suspects(outcome: Outcome) -> list[dict]:
    """Return the likely label errors, most suspect first.

    Each has the columns of review.csv, the number of its ``image``, and the rows in the matching
    of its ``label`` and of the detection ``found``, or -1. No threshold enters the ranking.
    """
    matching = outcome.matching
    # Models differ in how high they score, so a score counts relative to that of the best hit.
    top = matching.found.scores[matching.targets >= 0].max(initial=0)
    if not top:
        return []
    strengths = np.minimum(matching.found.scores / top, 1)
    parts = [find(matching, strengths) for find in (_wrong_classes, _missing_boxes, _empty_boxes)]
    problems = np.arange(len(parts)).repeat([len(part[0]) for part in parts])
    suspicions, labels, found = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(-suspicions, kind="stable")[: 10 * _MOST_ROWS]

    suspects: list[dict] = []
    listed: dict[int, list] = defaultdict(list)
    for index in order[suspicions[order] >= _LEAST_SUSPICION]:
        row = _row(outcome, int(labels[index]), int(found[index]))
        box = [row["x1"], row["y1"], row["x2"] - row["x1"], row["y2"] - row["y1"]]
        others = listed[row["image"]]
        # Several detections of one object make one row.
        if not others or mask_utils.iou([box], others, [0] * len(others)).max() < HIT_IOU:
            suspicion = round(float(suspicions[index]) * _REPEAT_FACTOR ** len(others), 3)
            suspects.append(row | {"problem": PROBLEMS[problems[index]], "suspicion": suspicion})
            others.append(box)
    return sorted(suspects, key=lambda row: -row["suspicion"])[:_MOST_ROWS]


def _row(outcome: Outcome, label: int, row: int) -> dict:
    """Describe a label, a detection or both. The box is the label's, if there is one."""
    labels, found = outcome.matching.labels, outcome.matching.found
    boxes, place = (labels, label) if label >= 0 else (found, row)
    image = int(boxes.images[place])
    corners = boxes.corners[place].round(1).tolist()
    return {
        "file_name": outcome.images[image]["file_name"],
        "labelled_as": outcome.classes[labels.classes[label]] if label >= 0 else None,
        "detected_as": outcome.classes[found.classes[row]] if row >= 0 else None,
        "score": round(float(found.scores[row]), 3) if row >= 0 else None,
        **dict(zip(("x1", "y1", "x2", "y2"), corners, strict=True)),
        "annotation_id": outcome.annotations[labels.sources[label]].get("id")
        if label >= 0
        else None,
        "image": image,
        "label": label,
        "found": row,
    }


def _wrong_classes(matching: Matching, strengths: np.ndarray) -> _Suspects:
    """A spare detection of another class fits the label, and outscores those of its own class."""
    count, agrees = len(matching.labels.classes), matching.agrees
    fits = matching.pairs.ious >= HIT_IOU
    own = matching.pairs.take(fits & agrees)
    other = matching.pairs.take(fits & ~agrees & (matching.targets[matching.pairs.found] < 0))
    support = largest(own.labels, strengths[own.found], count)
    return strengths[other.found] - support[other.labels], other.labels, other.found


def _missing_boxes(matching: Matching, strengths: np.ndarray) -> _Suspects:
    """A firm detection has no label near it, and is not a piece of a larger one of its class."""
    pairs, rows = matching.pairs, np.arange(len(strengths))
    own, other = matching.found.areas[pairs.found], matching.labels.sides.prod(1)[pairs.labels]
    covered = pairs.ious * (1 + other / own) / (1 + pairs.ious)
    as_piece = covered * matching.agrees / 2
    nearness = largest(pairs.found, np.maximum(_nearness(pairs.ious), as_piece), len(rows))
    return strengths * (1 - nearness), np.full(len(rows), -1), rows


def _empty_boxes(matching: Matching, strengths: np.ndarray) -> _Suspects:
    """Far less is detected on the label than on those of its class and shape.

    The comparison keeps out the objects that the model is merely bad at, such as the smallest.
    """
    labels, pairs = matching.labels, matching.pairs
    support = largest(
        pairs.labels, strengths[pairs.found] * _nearness(pairs.ious), len(labels.areas)
    )
    octaves = np.log2(labels.sides.clip(1)).astype(int)
    shapes = octaves[:, 0] * 32 + octaves[:, 1]
    usual = np.full(len(support), support.mean())
    # Each finer grouping refines the estimate, as far as it has other labels to go by.
    for keys in (shapes, labels.classes * 1024 + shapes):
        _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        others = np.bincount(groups, support)[groups] - support
        usual = (others + _PRIOR_LABELS * usual) / (sizes[groups] - 1 + _PRIOR_LABELS)
    rows = np.flatnonzero(support < usual / 2)
    return (1 - support[rows] / usual[rows]) * np.sqrt(usual[rows]), rows, np.full(len(rows), -1)


def _nearness(ious: np.ndarray) -> np.ndarray:
    """Rise to 1 at the IoU of a hit, slowly at first, since neighbours overlap a little."""
    return np.minimum(ious / HIT_IOU, 1) ** 2
