"""Choose among a model's detections."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Self

import numpy as np

from ..errors import InputError

type Classes = str | int | Iterable[str | int] | None
_USUAL_IOU = 0.5


@dataclass(frozen=True)
class Selection:
    """The arguments of :meth:`Detector.__call__`, once they have been checked."""

    score_thr: float
    labels: frozenset[int] | None
    iou: float | None
    agnostic: bool

    @classmethod
    def of(
        cls,
        known: Sequence[str],
        score_thr: float,
        classes: Classes,
        iou: float | None,
        agnostic: bool,
    ) -> Self:
        check_fraction("score_thr", score_thr)
        check_fraction("iou", 0 if iou is None else iou)
        if classes is None:
            return cls(score_thr, None, iou, agnostic)
        wanted = (
            classes if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]
        )
        return cls(score_thr, frozenset(_label(each, known) for each in wanted), iou, agnostic)

    def rows(self, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Return the indices of the detections to keep."""
        keep = scores >= self.score_thr
        if self.labels is not None:
            keep &= np.isin(labels, list(self.labels))
        rows = np.flatnonzero(keep)
        if not self.agnostic:
            return rows
        iou = _USUAL_IOU if self.iou is None else self.iou
        return _suppress(boxes, rows[np.argsort(-scores[rows], kind="stable")], iou)


def check_fraction(name: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise InputError(f"{name} must be a number from 0 to 1, got {value!r}")


def _suppress(boxes: np.ndarray, rows: np.ndarray, iou: float) -> np.ndarray:
    """Ordinary NMS among rows that are sorted, without the PyTorch that our op would need."""
    areas, kept = (boxes[:, 2:] - boxes[:, :2]).prod(1), []
    while len(rows):
        best, rows = rows[0], rows[1:]
        kept.append(best)
        starts = np.maximum(boxes[rows, :2], boxes[best, :2])
        shared = (np.minimum(boxes[rows, 2:], boxes[best, 2:]) - starts).clip(0).prod(1)
        rows = rows[shared <= iou * (areas[rows] + areas[best] - shared)]
    return np.array(kept, int)


def _label(wanted: object, known: Sequence[str]) -> int:
    if isinstance(wanted, str) and wanted in known:
        return known.index(wanted)
    if isinstance(wanted, Integral) and 0 <= int(wanted) < len(known):
        return int(wanted)
    raise InputError(f"the model has no class {wanted!r}; it has {', '.join(map(repr, known))}")
