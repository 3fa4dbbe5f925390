"""The data that a config names itself, without ``--data``."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from mmdet.datasets import CocoDataset
from mmengine.config import Config

from ..config import innermost, nested_dicts
from ..datasets.classes import check_classes_cover
from ..datasets.coco_dataset import Parsed
from ..datasets.coco_file import CocoFile, read_coco
from ..datasets.text_files import read_json


def check_configured_classes(cfg: Config, loaders: Sequence[str]) -> None:
    """Refuse a file with boxes that MMDetection's ``CocoDataset`` would drop in silence."""
    for dataset in _datasets(cfg, loaders, "CocoDataset"):
        classes = (dataset.get("metainfo") or {}).get("classes") or CocoDataset.METAINFO["classes"]
        if (path := _path(dataset, dataset.get("ann_file"))).is_file():
            content = read_json(path)
            coco = CocoFile([], content.get("categories", []), content.get("annotations", []))
            # MMDetection lets a lone name stand for a tuple of one.
            check_classes_cover([classes] if isinstance(classes, str) else classes, coco, path)


def read_configured_training_set(cfg: Config) -> tuple[list[Path], Parsed | None]:
    """Return the local training images that this package's reader will read.

    If they are those of one data set, also return its annotations, so that it need not read them.
    """
    paths, parsed = [], None
    for dataset in _datasets(cfg, ["train"], "CocoFileDataset"):
        if (path := _path(dataset, dataset.get("ann_file"))).is_file():
            coco, folder = (
                read_coco(path),
                _path(dataset, dataset.get("data_prefix", {}).get("img")),
            )
            paths += [folder / image["file_name"] for image in coco.images]
            if dataset is innermost(cfg.train_dataloader.dataset):
                parsed = Parsed(coco)
    return list(filter(Path.is_file, paths)), parsed


def use_pixel_range(cfg: Config, pixel_range: Sequence[float] | None) -> None:
    """Make every data set turn deep pixels into bytes by one range, which checkpoints then keep."""
    for dataset in _datasets(cfg, ("train", "val", "test"), "CocoFileDataset"):
        if pixel_range:
            stated = {"pixel_range": tuple(map(float, pixel_range))}
            dataset["metainfo"] = {**(dataset.get("metainfo") or {}), **stated}


def _datasets(cfg: Config, loaders: Sequence[str], kind: str) -> Iterator[dict]:
    parts = nested_dicts([cfg.get(f"{loader}_dataloader") for loader in loaders])
    return (part for part in parts if part.get("type") == kind)


def _path(dataset: dict, name: str | None) -> Path:
    return Path(dataset.get("data_root") or "", name or "")
