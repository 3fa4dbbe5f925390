"""The MMDetection metric that reports dimension-ratio AP."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet.evaluation import CocoMetric
from mmdet.registry import METRICS
from mmengine.logging import print_log
from pycocotools import mask as mask_utils
from terminaltables import AsciiTable
from torch import Tensor

from ..compat.collector import without_collection
from ..datasets.coco_file import class_name, read_coco
from ..errors import InputError, printable
from ..files import OutputFolder
from ..results import Detections, label_formats
from ..results.masks import paste
from .coco_scores import CocoScores, score_detections

_OPTION = "outfile_prefix"


@METRICS.register_module()
class RatioCocoMetric(CocoMetric):
    """``CocoMetric`` with AP in bins of longer side / shorter side, for any model.

    It adds ``bbox_mAP_1-1.5``, ``_1.5-2.5``, ``_2.5-3.5``, ``_3.5+`` and ``_10+`` and COCO's six
    recall figures to the usual keys, and the same for ``segm``. Figures are not rounded. One with
    no ground truth to measure is -1, as in COCO's own summary.

    With ``classwise``, each class that has ground truth gets ``bbox_mAP/<class>`` and
    ``segm_mAP/<class>``. MMDetection's ``<class>_precision`` repeats that of the last metric.

    A prediction's ``masks`` are booleans, COCO's run lengths, or probabilities within each box.
    The files of ``outfile_prefix`` replace only such files as this package wrote.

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
        if self.outfile_prefix:
            paths = [self._result_path(f"{kind}.json") for kind in ("bbox", *self.metrics)]
            OutputFolder(paths[0].parent, _OPTION).require_free(path.name for path in paths)

    @property
    def class_names(self) -> list[str]:
        """The name of each label of the latest evaluation."""
        names = {category: name for name, category in self.truth.category_ids.items()}
        pairs = zip(self.cat_ids, self.dataset_meta["classes"], strict=False)
        return [names.get(category, name) for category, name in pairs]

    def process(self, data_batch: dict, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            found = dict(sample["pred_instances"])
            # Under --amp a stock head predicts in bfloat16, which NumPy does not have.
            found |= {
                k: found[k].double() for k in ("bboxes", "scores", "mask_scores") if k in found
            }
            if isinstance(masks := found.get("masks"), Tensor) and masks.is_floating_point():
                # These are probabilities within each box.
                pairs = zip(masks.cpu().numpy(), found["bboxes"].tolist(), strict=True)
                found["masks"] = [paste(*pair, sample["ori_shape"]) for pair in pairs]
            super().process(data_batch, [{**sample, "pred_instances": found}])
            prediction = self.results[-1][1]
            if prediction.get("masks") and not prediction["bboxes"].any():
                # A model that predicts masks alone, such as SOLO, leaves its boxes at zero.
                prediction["bboxes"] = mask_utils.toBbox(prediction["masks"])
                prediction["bboxes"][:, 2:] += prediction["bboxes"][:, :2]

    @without_collection()
    def compute_metrics(self, results: list) -> dict[str, float]:
        classes = self.dataset_meta["classes"]
        # CocoFileDataset states its ids; CocoDataset numbers the classes in the file's order.
        self.cat_ids = self.dataset_meta.get("category_ids") or [
            category
            for name, category in self.truth.category_ids.items()
            if name in map(class_name, classes)
        ]
        self.predictions = {prediction["img_id"]: prediction for _, prediction in results}
        if self.outfile_prefix:
            for suffix, text in self.result_files().items():
                path = self._result_path(suffix)
                OutputFolder(path.parent, _OPTION).write_text(path.name, text)
                print_log(f"Results are in {path}", "current")
            if self.format_only:
                return {}

        # Images that the data set left out, through `indices` say, are not misses.
        entries = [
            entry for entry in self.truth.annotations if entry["image_id"] in self.predictions
        ]
        truth = dataclasses.replace(self.truth, annotations=entries)
        figures: dict[str, float] = {}
        for metric in self.metrics:
            scores = self.scores[metric] = score_detections(
                truth,
                self._entries(metric),
                self.cat_ids,
                metric,
                self.iou_thrs,
                self.proposal_nums,
            )
            print_log(f"{metric} AP by size and by ratio:\n{self._table(scores)}", "current")
            overall = scores.average_precision() | scores.average_recall()
            figures |= {
                f"{metric}_{name}": value
                for name, value in overall.items()
                if self.metric_items is None or name in self.metric_items
            }
            for name, row in self._by_class(scores).items():
                figures[f"{metric}_mAP/{name}"] = figures[f"{name}_precision"] = row["mAP"]
        return figures

    @without_collection()
    def result_files(self) -> dict[str, str]:
        """Return the latest detections as the text of COCO's result files, by suffix."""
        has_masks = any("masks" in each for each in self.predictions.values())
        kinds = ["bbox", "segm"] if has_masks else ["bbox"]
        return {
            f"{kind}.json": json.dumps(self._entries(kind), default=bytes.decode) for kind in kinds
        }

    def _result_path(self, suffix: str) -> Path:
        return Path(f"{self.outfile_prefix}.{suffix}")

    def _entries(self, metric: str) -> list[dict]:
        """Return all detections in COCO's result format."""
        entries, names = [], self.class_names
        for image_id, each in self.predictions.items():
            labels = each["labels"].tolist()
            found = Detections(
                each["bboxes"],
                each["scores"],
                each["labels"],
                [names[label] for label in labels],
                [self.cat_ids[label] for label in labels],
            )
            if metric == "segm" and labels:
                if "masks" not in each:
                    raise InputError('metric "segm" needs masks, and this model predicts none')
                found.run_lengths = each["masks"]
                found.scores = each.get("mask_scores", found.scores)
            entries += label_formats.coco(found, image_id)
        return entries

    def _by_class(self, scores: CocoScores) -> dict[str, dict[str, float]]:
        """Return the AP figures of each class that has ground truth, if ``classwise``."""
        names = self.class_names if self.classwise else []
        rows = {name: scores.average_precision(label) for label, name in enumerate(names)}
        return {name: row for name, row in rows.items() if row["mAP"] >= 0}

    def _table(self, scores: CocoScores) -> str:
        overall = scores.average_precision()
        header = ["class", *(name.removeprefix("mAP_") for name in overall)]
        rows = [
            [printable(name), *(f"{value:.3f}" if value >= 0 else "-" for value in row.values())]
            for name, row in [("(all)", overall), *self._by_class(scores).items()]
        ]
        return AsciiTable([header, *rows]).table
