"""The MMDetection metric that reports dimension-ratio AP."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from mmdet.evaluation import CocoMetric
from mmdet.registry import METRICS
from mmengine.logging import print_log
from terminaltables import AsciiTable

from ..datasets.coco_file import read_coco, without_collection
from ..errors import printable
from .coco_scores import CocoScores, score_detections


@METRICS.register_module()
class RatioCocoMetric(CocoMetric):
    """``CocoMetric`` with AP in four bins of longer side / shorter side, for any model.

    It adds ``bbox_mAP_1-1.5``, ``_1.5-2.5``, ``_2.5-3.5`` and ``_3.5+`` and COCO's six recall
    figures to the usual keys, and the same for ``segm``. Figures are not rounded. One with no
    ground truth to measure is -1, as in COCO's own summary.

    Args:
        ann_file: The local COCO file of the split.
        metric: "bbox", "segm" or both.
        proposal_nums: Rising caps on the detections of a class in an image. AP uses the last.
        kwargs: Other arguments of ``CocoMetric``, such as ``classwise`` and ``format_only``.

    Attributes:
        scores: The tables of the latest evaluation, by metric.
        predictions: Its detections, by image id.
    """

    def __init__(
        self,
        ann_file: str,
        metric: str | list[str] = "bbox",
        proposal_nums: Sequence[int] = (1, 10, 100),
        **kwargs: Any,
    ) -> None:
        super().__init__(metric=metric, proposal_nums=proposal_nums, **kwargs)
        if not set(self.metrics) <= {"bbox", "segm"}:
            raise ValueError(f'metric must be "bbox", "segm" or both, got {metric}')
        # Any value but None tells CocoMetric.process that the ground truth comes from a file.
        self._coco_api = self.truth = read_coco(ann_file)
        self.scores: dict[str, CocoScores] = {}
        self.predictions: dict[Any, dict] = {}

    def process(self, data_batch: dict, data_samples: Sequence[dict]) -> None:
        # Under --amp a stock head predicts in bfloat16, which NumPy does not have.
        for found in (sample["pred_instances"] for sample in data_samples):
            found.update({key: found[key].double() for key in ("bboxes", "scores")})
        super().process(data_batch, data_samples)

    @without_collection()
    def compute_metrics(self, results: list) -> dict[str, float]:
        classes = self.dataset_meta["classes"]
        # CocoFileDataset states its ids; CocoDataset numbers the classes in the file's order.
        self.cat_ids = self.dataset_meta.get("category_ids") or [
            category for name, category in self.truth.category_ids.items() if name in classes
        ]
        self.predictions = {prediction["img_id"]: prediction for _, prediction in results}
        if self.outfile_prefix:
            files = self.results2json(list(self.predictions.values()), self.outfile_prefix)
            if self.format_only:
                print_log(f"Results are in {', '.join(sorted(set(files.values())))}", "current")
                return {}

        # Images that the data set left out, through `indices` say, are not misses.
        entries = [
            entry for entry in self.truth.annotations if entry["image_id"] in self.predictions
        ]
        truth = dataclasses.replace(self.truth, annotations=entries)
        figures: dict[str, float] = {}
        for metric in self.metrics:
            found = [e for each in self.predictions.values() for e in self._entries(each, metric)]
            scores = self.scores[metric] = score_detections(
                truth, found, self.cat_ids, metric, self.iou_thrs, self.proposal_nums
            )
            print_log(f"{metric} AP by size and by ratio:\n{self._table(scores)}", "current")
            overall = scores.average_precision() | scores.average_recall()
            figures |= {
                f"{metric}_{name}": value
                for name, value in overall.items()
                if self.metric_items is None or name in self.metric_items
            }
            figures |= {
                f"{name}_precision": row["mAP"] for name, row in self._by_class(scores).items()
            }
        return figures

    def _entries(self, prediction: dict, metric: str) -> list[dict]:
        """Return one image's detections in COCO's result format."""
        boxes = prediction["bboxes"].astype(float)
        boxes[:, 2:] -= boxes[:, :2]
        scores = prediction.get(
            "mask_scores" if metric == "segm" else "scores", prediction["scores"]
        )
        rows = zip(boxes.tolist(), scores.tolist(), prediction["labels"].tolist(), strict=True)
        entries = [
            {
                "image_id": prediction["img_id"],
                "category_id": self.cat_ids[label],
                "bbox": box,
                "score": score,
            }
            for box, score, label in rows
        ]
        if metric == "segm":
            for entry, mask in zip(entries, prediction["masks"], strict=True):
                entry["segmentation"] = mask
        return entries

    def _by_class(self, scores: CocoScores) -> dict[str, dict[str, float]]:
        """Return the AP figures of each class that has ground truth, if ``classwise``."""
        names = {category: name for name, category in self.truth.category_ids.items()}
        labels = range(len(self.cat_ids) if self.classwise else 0)
        rows = {label: scores.average_precision(label) for label in labels}
        return {names[self.cat_ids[label]]: row for label, row in rows.items() if row["mAP"] >= 0}

    def _table(self, scores: CocoScores) -> str:
        overall = scores.average_precision()
        header = ["class", *(name.removeprefix("mAP_") for name in overall)]
        rows = [
            [printable(name), *(f"{value:.3f}" if value >= 0 else "-" for value in row.values())]
            for name, row in [("(all)", overall), *self._by_class(scores).items()]
        ]
        return AsciiTable([header, *rows]).table
