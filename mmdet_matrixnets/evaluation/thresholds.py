"""Precision, recall, F1 and the confusion of classes, as the score threshold decides them."""

from typing import Self

import numpy as np

from .matching import HIT_IOU, Matching, assign

RECALL_TARGETS = (90, 95, 99)
# Thresholds have three decimals, so that the number on the page gives the figures beside it.
_GRID = np.arange(1001) / 1000
CURVE_SCORES = _GRID[::10]


class Tally:
    """Counts the hits among some detections, at any threshold.

    Args:
        scores: (N,), falling.
        is_hit: (N,).
        labels: How many objects there were to find.
    """

    def __init__(self, scores: np.ndarray, is_hit: np.ndarray, labels: int) -> None:
        self._negated = -scores
        self._hits = np.append(0, is_hit.cumsum())
        self.labels = labels

    @classmethod
    def of(cls, matching: Matching, label: int | None = None) -> Self:
        """Count one class, or all objects together."""
        if label is None:
            return cls(matching.found.scores, matching.targets >= 0, len(matching.labels.classes))
        rows = np.flatnonzero(matching.found.classes == label)
        labels = int((matching.labels.classes == label).sum())
        return cls(matching.found.scores[rows], matching.targets[rows] >= 0, labels)

    def at(self, score_thr: float) -> dict:
        """Return the counts and rates at a threshold. A rate of nothing is None."""
        found, hits = map(int, self._counts(np.array(score_thr)))
        return {
            "score_thr": score_thr,
            "hits": hits,
            "false_alarms": found - hits,
            "misses": self.labels - hits,
            "precision": hits / found if found else None,
            "recall": hits / self.labels if self.labels else None,
            "f1": 2 * hits / (found + self.labels) if found + self.labels else None,
        }

    def best_threshold(self) -> float | None:
        """Return the threshold of the best F1, or None if nothing is hit."""
        found, hits = self._counts(_GRID)
        f1 = hits / np.maximum(found + self.labels, 1)
        first = int(f1.argmax())
        # The middle of a gap between scores leaves the most room for those of new images.
        steps = int((found == found[first]).sum())
        return float(_GRID[first + steps // 2]) if hits[first] else None

    def threshold_for(self, percent: int) -> float | None:
        """Return the highest threshold that gives this recall, or None if none does."""
        enough = 100 * self._counts(_GRID)[1] >= percent * self.labels
        return float(_GRID[enough][-1]) if self.labels and enough.any() else None

    def describe(self, score_thr: float) -> dict:
        """Return the figures at the threshold in use and at the notable ones, and the curves."""
        found, hits = self._counts(CURVE_SCORES)
        curves = {
            "precision": hits[found > 0] / found[found > 0],
            "recall": hits / max(self.labels, 1),
            "F1": 2 * hits / np.maximum(found + self.labels, 1),
        }
        notable = [self.best_threshold(), *map(self.threshold_for, RECALL_TARGETS)]
        best, *for_recall = (None if value is None else self.at(value) for value in notable)
        return {
            "labels": self.labels,
            "used": self.at(score_thr),
            "best": best,
            "for_recall": for_recall,
            "most_recall": self.at(0.0)["recall"],
            "curves": {name: curve.round(3).tolist() for name, curve in curves.items()},
        }

    def _counts(self, thresholds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = np.searchsorted(self._negated, -thresholds, side="right")
        return found, self._hits[found]


def confusion(matching: Matching, score_thr: float) -> list[list[int]]:
    """Return the filled cells of the confusion matrix, as [labelled, detected, count].

    The background is class -1. Hits are settled first, so the diagonal over a row's sum is that
    class's recall, and over a column's sum its precision.
    """
    labels, found, pairs = matching.labels, matching.found, matching.pairs
    count = int((found.scores >= score_thr).sum())
    is_spare = (matching.targets < 0) & (found.scores >= score_thr)
    is_free = ~matching.is_found(score_thr)
    spare = pairs.take(is_spare[pairs.found] & is_free[pairs.labels] & (pairs.ious >= HIT_IOU))
    targets = np.maximum(matching.targets[:count], assign(spare, count))
    missed = np.delete(labels.classes, targets[targets >= 0])
    labelled = np.concatenate([np.append(labels.classes, -1)[targets], missed])
    detected = np.concatenate([found.classes[:count], np.full(len(missed), -1)])
    side = matching.class_count + 1
    cells, counts = np.unique((labelled + 1) * side + detected + 1, return_counts=True)
    return np.column_stack([cells // side - 1, cells % side - 1, counts]).tolist()
