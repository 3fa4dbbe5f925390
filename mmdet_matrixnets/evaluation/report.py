"""The page that shows how a run went. It has no script, and fetches nothing."""

import base64
from importlib.resources import files
from typing import Any

import cv2
import jinja2
import numpy as np
from matplotlib.ticker import MaxNLocator

from ..datasets.images import read_image
from ..datasets.scaling import Scaling
from .coco_scores import RATIO_BINS, CocoScores
from .ratio_metric import RatioCocoMetric

_SAMPLES = 8
_SAMPLE_SIDE = 560
_MAX_CURVES = 12


def describe_evaluation(
    metric: RatioCocoMetric,
    dataset: Any,
    training_set: Any = None,
    score_thr: float | None = None,
    scaling: Scaling | None = None,
) -> dict:
    """Return, as plain data, what the report shows of a metric's latest evaluation."""
    classes = list(metric.dataset_meta["classes"])
    indices = np.unique(np.linspace(0, len(dataset) - 1, _SAMPLES).round().astype(int))
    infos = (dataset.get_data_info(int(index)) for index in indices)
    return {
        "classes": classes,
        "score_thr": None,
        "scores": {kind: _tables(scores, classes) for kind, scores in metric.scores.items()},
        "samples": [
            _sample(info, metric.predictions[info["img_id"]])
            for info in infos
            if info["img_id"] in metric.predictions and "://" not in info["img_path"]
        ],
    }


def _tables(scores: CocoScores, classes: list[str]) -> dict:
    rows = [{"label": label, **scores.average_precision(label)} for label in range(len(classes))]
    rows = [row for row in rows if row["mAP"] >= 0]
    curves = scores.precision[""][0]
    return {
        "overall": scores.average_precision(),
        "rows": rows,
        "iou": float(scores.iou_thrs[0]),
        "precision": [curves[:, row["label"]].round(3).tolist() for row in rows],
    }


def _sample(info: dict, found: dict) -> dict:
    image = read_image(info["img_path"])
    height, width = image.shape[:2]
    scale = _SAMPLE_SIDE / max(height, width)
    size = max(round(width * scale), 1), max(round(height * scale), 1)
    if scale < 1:
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    truth = [each for each in info["instances"] if not each["ignore_flag"]]
    # A short run's scores are low, so a fixed threshold would often show nothing.
    best = found["scores"].argsort()[::-1][: max(len(truth), (found["scores"] > 0.3).sum())]

    def box(corners: Any, label: int, score: float | None = None) -> dict:
        return {
            "xyxy": [round(float(v) * scale, 1) for v in corners],
            "label": int(label),
            "score": score,
        }

    return {
        "name": info["img_path"].rpartition("/")[2],
        "size": size,
        "jpeg": base64.b64encode(
            cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 85])[1].tobytes()
        ).decode(),
        "truth": [box(each["bbox"], each["bbox_label"]) for each in truth],
        "found": [
            box(found["bboxes"][i], found["labels"][i], float(found["scores"][i])) for i in best
        ],
    }


def render_report(title: str, history: dict) -> str:
    """Return the HTML for the ``losses``, ``validations`` and ``best`` evaluation of a run."""
    validations, best = history["validations"], history["best"]
    names = {
        "bbox_mAP": "AP",
        "bbox_mAP_50": "AP50",
        "bbox_mAP_3.5+": "AP above 3.5:1",
        "segm_mAP": "Mask AP",
    }
    curves = {
        name: [
            (v["iter"], 100 * v["figures"][f"coco/{key}"])
            for v in validations
            if v["figures"].get(f"coco/{key}", -1) >= 0
        ]
        for key, name in names.items()
    }
    charts = [
        _chart("Training loss", "iteration", [("loss", history["losses"], 0)]),
        _chart(
            "Validation AP", "iteration", [(n, c, i) for i, (n, c) in enumerate(curves.items())]
        ),
    ]
    for kind, tables in best["scores"].items() if best else []:
        recall = np.linspace(0, 1, 101)
        series = [
            (best["classes"][row["label"]], np.stack([recall, curve], 1).tolist(), row["label"])
            for row, curve in zip(tables["rows"], tables["precision"], strict=True)
        ]
        if len(series) > _MAX_CURVES:
            mean = np.stack([recall, np.mean(tables["precision"], 0)], 1).tolist()
            series = [("mean of all classes", mean, 0)]
        what = "Mask precision" if kind == "segm" else "Precision"
        charts.append(_chart(f"{what} at IoU {tables['iou']:g}", "recall", series))
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(
        files(__package__).joinpath("report.html").read_text("utf-8")
    )
    return template.render(title=title, best=best, charts=charts, bins=RATIO_BINS)


def _chart(title: str, across: str, series: list[tuple[str, list, int]]) -> dict:
    """Scale (name, points, colour) series, and round ticks, to fractions of the axes."""
    series = [each for each in series if len(each[1])]
    points = np.concatenate([[(0, 0)], *(each[1] for each in series)])
    ticks = [
        MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(0, top or 1) for top in points.max(0)
    ]
    ends = [axis[-1] for axis in ticks]
    return {
        "title": title,
        "across": across,
        "ticks": [[(tick / axis[-1], f"{tick:,g}") for tick in axis] for axis in ticks],
        "series": [(name, (np.array(each) / ends).tolist(), color) for name, each, color in series],
    }
