"""Describe an evaluation as plain data, which ``render_report`` turns into a page."""

from typing import Any

import numpy as np

from ..compat.collector import without_collection
from ..datasets.scaling import Scaling
from ..results.drawing import DEFAULT_SCORE_THR
from . import advice
from .coco_scores import CocoScores
from .lost_ap import lost_ap
from .outcome import Outcome
from .pictures import close_up, scene, take_pictures
from .ratio_metric import RatioCocoMetric
from .review import find_suspects
from .survey import image_paths, survey_training_set
from .thresholds import Tally, confusion

_CLOSE_UPS = 18
_SCENES = 4


@without_collection()
def describe_evaluation(
    metric: RatioCocoMetric,
    dataset: Any,
    training_set: Any = None,
    score_thr: float | None = None,
    scaling: Scaling | None = None,
) -> dict:
    """Return, ready for JSON, what the report shows of a metric's latest evaluation.

    The key "score_thr" holds the threshold of the best F1 on this split, or None without a hit.

    Args:
        dataset: The evaluated data set, whose images are shown.
        training_set: The data set that the model learnt from, for advice.
        score_thr: The threshold for the figures and pictures, in place of that of the best F1.
        scaling: How the model's input was scaled, for advice.
    """
    outcome, paths = Outcome.of(metric), image_paths(dataset)
    matching, overall = outcome.matching, Tally.of(outcome.matching)
    best = overall.best_threshold()
    used = float(next(each for each in (score_thr, best, DEFAULT_SCORE_THR) if each is not None))
    lost, cells, suspects = lost_ap(matching), confusion(matching, used), find_suspects(outcome)

    sentences = []
    if training_set is not None:
        survey = survey_training_set(training_set, set(paths.values()))
        sentences += advice.on_training_set(outcome, survey, paths)
    if overall.labels:
        sentences += advice.on_scale(outcome, scaling, used) if scaling else []
        sentences += advice.on_errors(outcome.classes, lost, cells) + advice.on_sample_size(outcome)

    by_class = {label: Tally.of(matching, label) for label in range(len(outcome.classes))}
    pixel_range = dataset.metainfo.get("pixel_range")
    return {
        "score_thr": best,
        "threshold_was_given": score_thr is not None,
        "classes": outcome.classes,
        "image_count": len(outcome.images),
        "scores": {kind: _tables(scores, outcome) for kind, scores in metric.scores.items()},
        "overall": overall.describe(used),
        "by_class": [
            {"label": k, **each.describe(used)} for k, each in by_class.items() if each.labels
        ],
        "confusion": cells,
        "lost_ap": lost,
        "review": suspects,
        "advice": sentences,
        **_galleries(outcome, suspects, used, paths, pixel_range),
    }


def _tables(scores: CocoScores, outcome: Outcome) -> dict:
    labels = range(len(outcome.classes))
    rows = [{"label": label, **scores.average_precision(label)} for label in labels]
    return {"overall": scores.average_precision(), "rows": [r for r in rows if r["mAP"] >= 0]}


def _galleries(
    outcome: Outcome, suspects: list[dict], score_thr: float, paths: dict, pixel_range: Any
) -> dict[str, list]:
    """Return close-ups of the first suspects, the images with most errors, and some others."""
    matching, count = outcome.matching, len(outcome.images)
    kept = matching.found.scores >= score_thr
    hits = matching.found.take(kept & (matching.targets >= 0))
    false = matching.found.take(kept & (matching.targets < 0))
    missed = matching.labels.take(~matching.is_found(score_thr))
    counts = np.array([np.bincount(b.images, minlength=count) for b in (hits, false, missed)]).T
    errors = counts[:, 1:].sum(1) * (len(matching.labels.images) > 0)
    worst = [i for i in np.argsort(-errors, kind="stable")[:_SCENES].tolist() if errors[i]]
    rest = np.delete(np.arange(count), worst)
    others = [int(part[len(part) // 2]) for part in np.array_split(rest, _SCENES) if len(part)]

    views = {("close_ups", n): close_up(outcome, s) for n, s in enumerate(suspects[:_CLOSE_UPS])}
    for gallery, images, shown in (("worst", worst, []), ("others", others, [hits])):
        for number, image in enumerate(images):
            corners = [boxes.corners[boxes.images == image] for boxes in (missed, false, *shown)]
            views[gallery, number] = scene(outcome, image, np.concatenate(corners))
    # The galleries take turns, so that each has its first pictures if not all images can be read.
    keys = sorted(
        views, key=lambda key: key[1] / (_CLOSE_UPS if key[0] == "close_ups" else _SCENES)
    )
    taken = take_pictures(outcome, [views[key] for key in keys], score_thr, paths, pixel_range)
    pictures = dict(zip(keys, taken, strict=True))

    galleries: dict[str, list] = {"close_ups": [], "worst": [], "others": []}
    for (gallery, number), view in views.items():
        name, picture = outcome.images[view.image]["file_name"], pictures[gallery, number]
        galleries[gallery].append(
            {"file_name": name, "counts": counts[view.image].tolist(), "picture": picture}
        )
    return galleries
