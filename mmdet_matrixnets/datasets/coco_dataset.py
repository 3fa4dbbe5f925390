"""A COCO data set whose labels follow the class names."""

from collections import defaultdict

from mmdet.datasets import CocoDataset
from mmdet.registry import DATASETS

from ..errors import InputError
from .coco_file import read_coco


@DATASETS.register_module()
class CocoFileDataset(CocoDataset):
    """``CocoDataset`` with label ``i`` for ``metainfo["classes"][i]``, whatever the file's order.

    ``CocoDataset`` numbers the classes as each file lists them, which silently mixes them up when
    two splits differ. Loading sets ``metainfo["category_ids"]`` to each label's id in this file.
    """

    def prepare_data(self, idx: int) -> dict | None:
        data = super().prepare_data(idx)
        sample = data.get("data_samples") if data else None
        sample = sample[0] if isinstance(sample, list) else sample
        if sample is not None and "ori_shape" in sample:
            info, (height, width) = self.get_data_info(idx), sample.ori_shape
            if (height, width) != (info["height"], info["width"]):
                raise InputError(
                    f"{info['img_path']} is {width} x {height} when upright, but {self.ann_file} "
                    f"says {info['width']} x {info['height']}, so its boxes would be misplaced. "
                    "Use the images that were labelled, or export the labels again."
                )
        return data

    def load_data_list(self) -> list[dict]:
        coco = read_coco(self.ann_file)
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
