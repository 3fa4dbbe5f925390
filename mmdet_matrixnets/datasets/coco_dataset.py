"""A COCO data set whose labels follow the class names."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, ClassVar

from mmcv.transforms import LoadImageFromFile
from mmdet.datasets import CocoDataset
from mmdet.registry import DATASETS

from .checks import check_labelled_size
from .coco_file import CocoFile, read_coco, without_collection
from .images import read_image


@DATASETS.register_module()
class CocoFileDataset(CocoDataset):
    """``CocoDataset`` with label ``i`` for ``metainfo["classes"][i]``, whatever the file's order.

    ``CocoDataset`` numbers the classes as each file lists them, which silently mixes them up when
    two splits differ. Loading sets ``metainfo["category_ids"]`` to each label's id in this file.
    A pipeline's ``LoadImageFromFile`` reads local colour images through :func:`read_image`.
    """

    _offered: ClassVar[dict[tuple[str, int], CocoFile]] = {}

    @classmethod
    def offer(cls, ann_file: str, coco: CocoFile) -> None:
        """Spare the next data set on this file from reading it again; COCO's takes many seconds."""
        cls._offered.clear()
        cls._offered[ann_file, os.stat(ann_file).st_mtime_ns] = coco

    def __init__(self, *args: Any, pipeline: Sequence = (), **kwargs: Any) -> None:
        super().__init__(*args, pipeline=list(pipeline), **kwargs)
        # The config keeps MMDetection's name for the step, which its inferencer looks for.
        for index, step in enumerate(self.pipeline.transforms):
            if type(step) is LoadImageFromFile and step.color_type == "color":
                local = not (step.backend_args or "://" in self.data_prefix.get("img", ""))
                self.pipeline.transforms[index] = _Load(self.ann_file, step) if local else step

    @without_collection()
    def full_init(self) -> None:
        super().full_init()

    def load_data_list(self) -> list[dict]:
        stamp = os.stat(self.ann_file).st_mtime_ns if os.path.exists(self.ann_file) else 0
        coco = self._offered.pop((self.ann_file, stamp), None) or read_coco(self.ann_file)
        classes = self.metainfo["classes"]
        ids = coco.category_ids or dict(
            zip(classes, self.metainfo.get("category_ids", ()), strict=False)
        )
        # A class that this split does not list gets an id that is no other class's.
        self.cat_ids = [ids.get(name, -1 - label) for label, name in enumerate(classes)]
        self.cat2label = {category: label for label, category in enumerate(self.cat_ids)}
        self._metainfo["category_ids"] = tuple(self.cat_ids)
        self.cat_img_map = defaultdict(list)
        by_image = defaultdict(list)
        for entry in coco.annotations:
            by_image[entry["image_id"]].append(entry)
            self.cat_img_map[entry["category_id"]].append(entry["image_id"])
        return [
            self.parse_data_info(
                {
                    "raw_img_info": image | {"img_id": image["id"]},
                    "raw_ann_info": by_image[image["id"]],
                }
            )
            for image in coco.images
        ]


class _Load:
    def __init__(self, source: str, stock: LoadImageFromFile) -> None:
        self.source = source
        self.dtype = "float32" if stock.to_float32 else "uint8"

    def __call__(self, results: dict) -> dict:
        image = read_image(results["img_path"]).astype(self.dtype, copy=False)
        height, width = image.shape[:2]
        check_labelled_size(results["img_path"], (width, height), results, self.source)
        results.update(img=image, img_shape=(height, width), ori_shape=(height, width))
        return results
