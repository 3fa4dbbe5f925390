"""``--data``: point a config, ours or MMDetection's, at the splits of a folder."""

import math
from pathlib import Path
from statistics import median
from typing import Any

from mmdet.datasets import CocoDataset
from mmdet.registry import MODELS
from mmengine.config import Config, ConfigDict

from ..config import innermost, nested_dicts, predicts_masks, set_num_classes
from ..datasets.checks import check_images, check_masks, check_objects, summarize
from ..datasets.folder import Folder
from ..datasets.scaling import Scaling
from ..datasets.split import Split
from ..datasets.thin_boxes import describe_thin_boxes
from ..errors import printable
from ..models import decoding_of
from ..models.streaming import check_whole


def check_splits(
    cfg: Config, folder: Folder, splits: dict[str, Split], labelled: bool = True, masks: bool = True
) -> list[str]:
    """Refuse splits that cannot be trained on or scored; return lines that sum them up."""
    for split in splits.values():
        if labelled:
            check_objects(split)
        if masks and predicts_masks(cfg):
            check_masks(split)
        check_images(split)
    lines = summarize(splits)
    lines += [f"Not used: {printable(path)}" for path in folder.unused_files()]
    if folder.is_held_out and "val" in splits:
        lines.append(
            "The folder has no validation split, so a seeded share of its images is held out as "
            "one. It is the same in every run."
        )
    return lines


def scaling_of(cfg: Config) -> Scaling | None:
    """Return how a config scales the images that it tests, if it keeps their ratio."""
    loader = cfg.get("test_dataloader")
    pipeline = innermost(loader.dataset).get("pipeline", ()) if loader else ()
    return next(filter(None, map(Scaling.of, pipeline)), None)


def check_scale(cfg: Config, train: Split) -> list[str]:
    """Return a line on the boxes that end up too thin, once the config's scale is settled."""
    scaling = scaling_of(cfg)
    if scaling is None:
        return []
    return [describe_thin_boxes(train.coco, scaling, bool(cfg.get("automatic")))]


def check_input_size(cfg: Config, val: Split) -> None:
    """Refuse now an image that would be too large for the model once a validation came to it."""
    scaling, head = scaling_of(cfg), cfg.model.get("bbox_head", {}).get("type")
    head = MODELS.get(head) if isinstance(head, str) else head
    if scaling and not hasattr(head, "candidates_of_band"):
        shapes = {(i["height"], i["width"]) for i in val.coco.images}
        check_whole(max((scaling.size(*shape) for shape in shapes), key=math.prod))


def is_coco(split: Split) -> bool:
    """Whether this is COCO's own training split, for which the configs are written."""
    has_classes = tuple(split.coco.category_ids) == CocoDataset.METAINFO["classes"]
    return has_classes and len(split.coco.images) > 100_000


def use_splits(
    cfg: Config,
    ids: dict[str, Any],
    reference: Split,
    splits: dict[str, tuple[str, Split]],
    work_dir: Path,
) -> None:
    """Set the classes, the data sets, the evaluators and the decoder's limits.

    Args:
        splits: For each of the "train", "val" and "test" loaders that is to change, the name of
            its split, and that split.
    """
    metainfo = {"classes": tuple(ids), "category_ids": tuple(ids.values())}
    set_num_classes(cfg.model, len(ids))
    for loader, (name, split) in splits.items():
        dataset = innermost(cfg[f"{loader}_dataloader"].dataset)
        dataset.update(
            type="CocoFileDataset",
            data_root=None,
            data_prefix=ConfigDict(img=str(split.image_folder)),
            ann_file=str(split.annotation_file(work_dir, name)),
            metainfo=metainfo,
        )
        if loader != "train":
            cfg[f"{loader}_evaluator"] = _evaluator(
                cfg[f"{loader}_evaluator"], split, dataset.ann_file
            )
            continue
        if not is_coco(split):
            dataset.filter_cfg = None  # MMDetection's configs drop backgrounds and small images.
            _match_crop_scale(dataset.pipeline, split)
    used = (reference, *(split for _, split in splits.values()))
    most = max(split.coco.most_boxes("image_id") for split in used)
    # COCO itself keeps the published limits, so that its figures compare with others'.
    if most > 100 or metainfo["classes"] != CocoDataset.METAINFO["classes"]:
        decoding_of(cfg.model)  # This states the defaults, which may be too low as well.
        _raise_limits(cfg.model.test_cfg, most)


def _match_crop_scale(pipeline: list[dict], split: Split) -> None:
    """Resize images to about COCO's size, for which the paper's crop and test size were chosen."""
    typical = median(max(image["width"], image["height"]) for image in split.coco.images)
    kinds = [step["type"] for step in pipeline]
    if (
        "RandomSquareCrop" in kinds
        and {"Resize", "ScaleImage"}.isdisjoint(kinds)
        and not 480 <= typical <= 800
    ):
        resize = ConfigDict(type="Resize", scale=(640, 640), keep_ratio=True)
        pipeline.insert(kinds.index("RandomSquareCrop"), resize)


def _evaluator(old: Any, split: Split, ann_file: str) -> dict:
    # COCO's cap of 100 per class and image would count every object beyond it as missed.
    most = split.coco.most_boxes("image_id", "category_id")
    return {
        "type": "RatioCocoMetric",
        "ann_file": ann_file,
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
