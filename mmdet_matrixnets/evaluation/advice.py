"""Sentences that say what to do next. Each follows from a figure that it quotes."""

from collections.abc import Sequence

import numpy as np

from ..datasets.scaling import Scaling
from ..datasets.thin_boxes import NOTABLE_SHARE, TOO_THIN
from ..errors import printable
from .lost_ap import KINDS
from .outcome import Outcome
from .survey import TrainingSurvey

_FEW_EXAMPLES = 50
_FEW_LABELS = 10
_NOTABLE_AP = 0.01
_REMEDIES = {
    "wrong class": "Look for classes that overlap in meaning, or that are labelled inconsistently.",
    "bad box": "Check that the labels are tight and consistent, and try a longer run.",
    "duplicate": "Lower the IoU threshold of NMS in the config's test_cfg.",
    "background": "Look for objects that lack a label, and add images without any object.",
    "missed": "Add examples like the missed objects, and try a longer run.",
}


def on_progress(aps: Sequence[float]) -> list[str]:
    """Judge the AP of a run's validations, in their order."""
    if len(aps) < 2:
        return []
    if aps[-1] >= max(aps[:-1]) + _NOTABLE_AP:
        return [
            f"The model was still improving: AP rose from {100 * aps[-2]:.1f} to "
            f"{100 * aps[-1]:.1f} at the last validation. A longer run will probably do better; "
            "set its length with --minutes or --epochs."
        ]
    if aps[-1] <= max(aps) - 2 * _NOTABLE_AP:
        return [
            f"AP fell from {100 * max(aps):.1f} to {100 * aps[-1]:.1f} by the last validation, so "
            "the model may be overfitting. More images will help more than a longer run."
        ]
    return []


def on_training_set(outcome: Outcome, survey: TrainingSurvey, paths: dict) -> list[str]:
    sentences = []
    copies = set(survey.shared)
    if shared := [each["file_name"] for each in outcome.images if paths.get(each["id"]) in copies]:
        sentences.append(
            f"The training split also holds {len(shared):,} of these {len(outcome.images):,} "
            f"images: {_some(shared)}. That makes the figures too good, so keep each picture in "
            "one split only."
        )
    counts = sorted((survey.counts[label], name) for label, name in enumerate(outcome.classes))
    if rare := [f"{name} ({count})" for count, name in counts if count < _FEW_EXAMPLES]:
        sentences.append(
            f"There are fewer than {_FEW_EXAMPLES} training examples of {_some(rare)}. Label more, "
            "or merge a rare class with a similar one."
        )
    return sentences


def on_scale(outcome: Outcome, scaling: Scaling, score_thr: float) -> list[str]:
    """Speak up if many objects are thin in the network's input, and those are found less often."""
    labels = outcome.matching.labels
    factors = np.array([scaling.factor(each["height"], each["width"]) for each in outcome.images])
    sides, factors = labels.sides.min(1), factors[labels.images]
    is_thin = sides * factors < TOO_THIN
    if is_thin.sum() < max(NOTABLE_SHARE * len(sides), 1):
        return []
    is_found = outcome.matching.is_found(score_thr)
    recall = is_found[is_thin].mean()
    others = 1.0 if is_thin.all() else is_found[~is_thin].mean()
    if recall > others - 0.1:
        return []
    comparison = "" if is_thin.all() else f", against {others:.0%} of the others"
    factor = min(1.5 * TOO_THIN / np.median(sides[is_thin]), 16)
    return [
        f"At the model's scale, {is_thin.mean():.0%} of the objects are under {TOO_THIN} pixels "
        f"wide or high. It finds {recall:.0%} of those{comparison}. Train with "
        f"--scale {float(f'{factor:.2g}'):g} to make them larger, which takes more time."
    ]


def on_errors(classes: Sequence[str], lost: list[dict], cells: list[list[int]]) -> list[str]:
    """Name the costliest kind of error, and the most frequent confusion if it is common."""
    sentences = []
    gain, kind = max(zip(lost[0]["gains"], KINDS, strict=True))
    if gain >= _NOTABLE_AP:
        sentences.append(
            f"The costliest kind of error is “{kind}”, at {100 * gain:.1f} points of AP50. "
            + _REMEDIES[kind]
        )
    mixed = [cell for cell in cells if cell[0] != cell[1] and min(cell) >= 0]
    labelled, detected, count = max(mixed, key=lambda cell: cell[2], default=(0, 0, 0))
    total = sum(cell[2] for cell in cells if cell[0] == labelled)
    if count >= max(0.1 * total, 5):
        sentences.append(
            f"Of {total:,} objects labelled {printable(classes[labelled])}, {count:,} are detected "
            f"as {printable(classes[detected])}. Check that the labels tell the two apart."
        )
    return sentences


def on_sample_size(outcome: Outcome) -> list[str]:
    counts = np.bincount(outcome.matching.labels.classes, minlength=len(outcome.classes)).tolist()
    pairs = sorted(zip(counts, outcome.classes, strict=True))
    if few := [f"{name} ({count})" for count, name in pairs if 0 < count < _FEW_LABELS]:
        return [
            f"This split has fewer than {_FEW_LABELS} labels of {_some(few)}, which is too few "
            "to trust a class's own figures."
        ]
    return []


def _some(names: Sequence[str]) -> str:
    """List the first few names in a sentence."""
    *first, last = [*map(printable, names[:4]), *[f"{len(names) - 4:,} more"] * (len(names) > 4)]
    return f"{', '.join(first)} and {last}" if first else last
