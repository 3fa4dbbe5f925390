"""How much AP50 each kind of error costs, after TIDE (Bolya et al., ECCV 2020)."""

import numpy as np

from .coco_scores import RATIO_BINS, SIZE_RANGES
from .matching import HIT_IOU, Boxes, Matching, largest

KINDS = ("wrong class", "bad box", "duplicate", "background", "missed")
_WRONG_CLASS, _BAD_BOX, _DUPLICATE, _BACKGROUND, _MISSED, _HIT = range(6)
_NEAR_IOU = 0.1
_RECALLS = np.linspace(0, 1, 101)


def lost_ap(matching: Matching) -> list[dict]:
    """Return AP50, and its gain from mending each of ``KINDS`` alone, by group of objects.

    The groups are "all", the ratio bins and the sizes; one without labels is left out. A hit is in
    the groups of its label, and any other detection in those of its own box.

    Mending removes a kind's detections. But of those with a wrong class or a bad box, the best
    on each label that has no hit becomes its hit. The labels that are then left over are the
    missed ones, which mending removes.
    """
    labels, found = matching.labels, matching.found
    kinds, targets = _diagnose(matching)
    is_found = matching.is_found()
    near = np.flatnonzero(kinds <= _BAD_BOX)
    near = near[~is_found[targets[near]]]
    reached, firsts = np.unique(targets[near], return_index=True)
    is_missed = ~is_found
    is_missed[reached] = False

    # One table holds the detections and their mended copies, so it is sorted only once.
    rows = np.concatenate([np.arange(len(kinds)), near[firsts]])
    classes = np.concatenate([found.classes, labels.classes[reached]])
    order = np.lexsort((rows, classes))
    rows, classes, is_copy = rows[order], classes[order], order >= len(kinds)
    kinds, targets = kinds[rows], targets[rows]
    is_hit = is_copy | (kinds == _HIT)

    result = []
    found_groups = _groups(found)
    for name, members in _groups(labels).items():
        if not members.any():
            continue
        inside = np.where(is_hit, members[targets], found_groups[name][rows])
        totals, missed = (
            np.bincount(labels.classes[chosen], minlength=matching.class_count)
            for chosen in (members, members & is_missed)
        )
        present, as_is = np.flatnonzero(totals), inside & ~is_copy
        variants = [(as_is, totals)]
        variants += [(inside & (is_copy == (kinds == kind)), totals) for kind in range(_MISSED)]
        variants += [(as_is, totals - missed)]
        ap, *mended = (_mean_ap(classes[k], is_hit[k], present, n[present]) for k, n in variants)
        gains = [max(value - ap, 0.0) for value in mended]
        result.append({"group": name, "labels": int(members.sum()), "ap": ap, "gains": gains})
    return result


def _diagnose(matching: Matching) -> tuple[np.ndarray, np.ndarray]:
    """Return each detection's kind, and the label that it was meant for, or -1."""
    count, agrees = len(matching.targets), matching.agrees
    ious, closest = [], []
    for pairs in (matching.pairs.take(agrees), matching.pairs.take(~agrees)):
        ious.append(largest(pairs.found, pairs.ious, count))
        best = pairs.take(pairs.ious == ious[-1][pairs.found])
        closest.append(largest(best.found, best.labels + 1.0, count).astype(int) - 1)
    own, other = ious
    cases = [
        matching.targets >= 0,
        (own >= _NEAR_IOU) & (own < HIT_IOU),
        other >= HIT_IOU,
        own >= HIT_IOU,
    ]
    kinds = np.select(cases, [_HIT, _BAD_BOX, _WRONG_CLASS, _DUPLICATE], _BACKGROUND)
    return kinds, np.select(cases[:3], [matching.targets, *closest], -1)


def _groups(boxes: Boxes) -> dict[str, np.ndarray]:
    width, height = boxes.sides.T
    short, long = np.minimum(width, height), np.maximum(width, height)
    ratios = np.divide(long, short, out=np.zeros(len(long)), where=short > 0)
    groups = {"all": np.ones(len(ratios), bool)}
    groups |= {name: (ratios >= low) & (ratios < high) for name, (low, high) in RATIO_BINS.items()}
    sizes = {name: bounds for name, bounds in SIZE_RANGES.items() if name}
    return groups | {n: (boxes.areas >= a) & (boxes.areas <= b) for n, (a, b) in sizes.items()}


def _mean_ap(
    classes: np.ndarray, is_hit: np.ndarray, present: np.ndarray, totals: np.ndarray
) -> float:
    """Return COCO's AP of detections in the order of class, then score, over some classes."""
    starts, ends = (np.searchsorted(classes, present, side) for side in ("left", "right"))
    values = []
    for start, end, total in zip(starts, ends, totals, strict=True):
        ranks = np.flatnonzero(is_hit[start:end]) + 1
        hits = np.arange(1, len(ranks) + 1)
        envelope = np.append(np.maximum.accumulate((hits / ranks)[::-1])[::-1], 0)
        # A class whose labels were all missed has, once that is mended, nothing left to lose.
        values.append(envelope[np.searchsorted(hits / total, _RECALLS)].mean() if total else 1.0)
    return float(np.mean(values))
