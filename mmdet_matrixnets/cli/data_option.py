"""``--data``: point a config, ours or MMDetection's, at the splits of a folder."""

from statistics import median
from typing import Any

from mmdet.datasets import CocoDataset
from mmengine.config import Config, ConfigDict

from ..datasets.folder import Split
from ..errors import InputError
from .common import nested_dicts


def use_splits(cfg: Config, reference: Split, splits: dict[str, Split]) -> None:
    """Set the classes, the data sets, the evaluators and the decoder's limits.

    Args:
        reference: The split that the classes come from; the training split, if there is one.
        splits: The split for each of the "train", "val" and "test" loaders that is to change.
    """
    ids = reference.coco.category_ids
    if not ids:
        raise InputError(f"{reference.annotation_file} lists no categories")
    metainfo = {"classes": tuple(ids), "category_ids": tuple(ids.values())}
    for part in nested_dicts(cfg.model):
        if "num_classes" in part:
            part["num_classes"] = len(ids)
    for loader, split in splits.items():
        _check_classes(split, reference)
        dataset = cfg[f"{loader}_dataloader"].dataset
        while "dataset" in dataset:
            dataset = dataset.dataset
        dataset.update(
            type="CocoFileDataset",
            data_root=None,
            ann_file=str(split.annotation_file),
            data_prefix=ConfigDict(img=str(split.find_images())),
            metainfo=metainfo,
        )
        if loader == "train":
            _match_crop_scale(dataset.pipeline, split)
        else:
            cfg[f"{loader}_evaluator"] = _evaluator(cfg[f"{loader}_evaluator"], split)
    most = max(split.coco.most_boxes("image_id") for split in (reference, *splits.values()))
    # COCO itself keeps the published limits, so that its figures compare with others'.
    if most > 100 or metainfo["classes"] != CocoDataset.METAINFO["classes"]:
        _raise_limits(cfg.model.get("test_cfg") or {}, most)


def require_masks(split: Split) -> None:
    """Refuse a split in which some object has no mask."""
    for index, entry in enumerate(split.coco.annotations):
        if not entry.get("segmentation"):
            raise InputError(
                f'{split.annotation_file}: annotations[{index}] has no "segmentation" with an '
                "area. Give every object a mask, or use a config for boxes alone."
            )


def _check_classes(split: Split, reference: Split) -> None:
    used = {entry["category_id"] for entry in split.coco.annotations}
    known = reference.coco.category_ids
    for name, category in split.coco.category_ids.items():
        if category in used and name not in known:
            raise InputError(
                f"{split.annotation_file} has boxes of class {name!r}, which "
                f"{reference.annotation_file} does not list. Give both files the same class names."
            )


def _match_crop_scale(pipeline: list[dict], split: Split) -> None:
    """The paper crops from images of COCO's size; others would train and test at unlike scales."""
    typical = median(max(image["width"], image["height"]) for image in split.coco.images)
    kinds = [step["type"] for step in pipeline]
    if "RandomSquareCrop" in kinds and "Resize" not in kinds and not 480 <= typical <= 800:
        resize = ConfigDict(type="Resize", scale=(640, 640), keep_ratio=True)
        pipeline.insert(kinds.index("RandomSquareCrop"), resize)


def _evaluator(old: Any, split: Split) -> dict:
    # COCO's cap of 100 per class and image would count every object beyond it as missed.
    most = split.coco.most_boxes("image_id", "category_id")
    return {
        "type": "RatioCocoMetric",
        "ann_file": str(split.annotation_file),
        "metric": old.get("metric", "bbox") if isinstance(old, dict) else "bbox",
        "classwise": True,
        "proposal_nums": (1, 10, 2 * most if most > 100 else 100),
    }


def _raise_limits(test_cfg: dict, most_boxes: int) -> None:
    """Leave room for the most crowded image, even if one layer takes all of its boxes."""
    room = {"peaks_per_layer": 2, "pairs_per_layer": 10, "max_candidates": 10, "nms_pre": 8}
    for part in nested_dicts(test_cfg):
        for key in room.keys() & part.keys():
            part[key] = max(part[key], room[key] * most_boxes)
        if part.get("max_per_img", most_boxes) < most_boxes:
            part["max_per_img"] = 2 * most_boxes
