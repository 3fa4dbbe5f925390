"""The page that shows how a run went. It has no script, and fetches nothing."""

from collections import Counter
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from matplotlib.ticker import MaxNLocator

from ..errors import printable
from .advice import on_progress
from .coco_scores import RATIO_BINS
from .lost_ap import KINDS
from .thresholds import CURVE_SCORES, RECALL_TARGETS

_VALIDATION_CURVES = {
    "AP": "coco/bbox_mAP",
    "AP50": "coco/bbox_mAP_50",
    "AP above 3.5:1": "coco/bbox_mAP_3.5+",
    "Mask AP": "coco/segm_mAP",
}
_MATRIX_CLASSES = 15
_BACKGROUND, _OTHERS = -1, -2


def render_report(title: str, history: dict) -> str:
    """Return the HTML for the ``losses``, ``validations`` and ``best`` evaluation of a run."""
    best = history["best"]
    curves = {
        name: [
            (each["iter"], 100 * each["figures"][key])
            for each in history["validations"]
            if each["figures"].get(key, -1) >= 0
        ]
        for name, key in _VALIDATION_CURVES.items()
    }
    progress = [
        _chart("Training loss", "iteration", {"loss": history["losses"]}),
        _chart("Validation AP", "iteration", curves),
    ]
    # The history of an earlier version has only the tables of AP.
    is_analysed = bool(best and "overall" in best)
    advice = on_progress([ap / 100 for _, ap in curves["AP"] or curves["Mask AP"]])
    return _template().render(
        title=title,
        best=best,
        is_analysed=is_analysed,
        advice=(best["advice"] if is_analysed else []) + advice,
        progress=[chart for chart in progress if chart["series"]],
    )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["printable"] = lambda text: "\n".join(map(printable, text.split("\n")))
    shared: dict[str, Any] = {"bins": RATIO_BINS, "kinds": KINDS, "targets": RECALL_TARGETS}
    shared |= {"threshold_chart": _threshold_chart, "recall_chart": _recall_chart}
    shared |= {"confusion_table": _confusion_table}
    return environment.from_string(
        files(__package__).joinpath("report.html").read_text("utf-8"), shared
    )


def _threshold_chart(title: str, figures: dict) -> dict:
    series = {
        name: np.column_stack([CURVE_SCORES[: len(curve)], 100 * np.array(curve)])
        for name, curve in figures["curves"].items()
    }
    chart = _chart(title, "score threshold", series, ends=(1, 100))
    return chart | {"mark": min(max(figures["used"]["score_thr"], 0), 1)}


def _recall_chart(figures: dict) -> dict:
    precision, recall = (figures["curves"][name] for name in ("precision", "recall"))
    points = 100 * np.column_stack([recall[: len(precision)], precision])
    return _chart("Precision at IoU 0.5", "recall", {"precision": points}, ends=(100, 100))


def _chart(title: str, across: str, series: dict[str, Any], ends: Any = None) -> dict:
    """Scale each series' (N, 2) points, and round ticks, to fractions of the axes."""
    if ends is None:
        points = np.concatenate([[(0, 0)], *(each for each in series.values() if len(each))])
        ends = [top or 1 for top in np.where(np.isfinite(points), points, 0).max(0)]
    ticks = [_ticks(float(top)) for top in ends]
    limits = [axis[-1] for axis in ticks]
    return {
        "title": title,
        "across": across,
        "mark": None,
        "ticks": [[(tick / axis[-1], f"{tick:,g}") for tick in axis] for axis in ticks],
        "series": [
            (name, [p for p in (np.array(each) / limits).tolist() if np.isfinite(p[1])], color)
            for color, (name, each) in enumerate(series.items())
            if len(each)
        ],
    }


def _ticks(top: float) -> list[float]:
    return list(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(0, top))


def _confusion_table(cells: list[list[int]], classes: list[str]) -> dict:
    """Lay out the matrix. Of many classes, the most confused are kept and the rest are pooled."""
    mixed = sorted((c for c in cells if c[0] != c[1] and min(c) >= 0), key=lambda cell: -cell[2])
    largest = sorted(cells, key=lambda cell: -cell[2])
    ranked = list(dict.fromkeys(k for cell in mixed + largest for k in cell[:2] if k >= 0))
    kept = sorted(ranked[:_MATRIX_CLASSES])
    counts: Counter[tuple] = Counter()
    for *pair, count in cells:
        counts[tuple(k if k == _BACKGROUND or k in kept else _OTHERS for k in pair)] += count
    # Among the pooled classes, hits and confusions would be one number.
    del counts[_OTHERS, _OTHERS]
    keys = kept + [_OTHERS] * (len(ranked) > len(kept)) + [_BACKGROUND]
    names = {_OTHERS: "(other classes)", _BACKGROUND: "(background)"}
    return {
        "names": [names.get(key) or classes[key] for key in keys],
        "rows": [[counts[down, across] for across in keys] for down in keys],
        "is_pooled": _OTHERS in keys,
    }
