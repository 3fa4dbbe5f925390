"""A COCO data set whose labels follow the class names."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from mmcv.transforms import LoadImageFromFile
from mmdet.datasets import CocoDataset
from mmdet.datasets.transforms import LoadAnnotations
from mmdet.registry import DATASETS
from mmengine.dataset import Compose

from ..caching import BoundedCache
from ..compat.collector import without_collection
from .checks import check_labelled_size
from .classes import check_classes_cover
from .coco_file import CocoFile, class_name, read_coco
from .images import read_image
from .lazy_masks import LazyMasks


class Parsed:
    """Hands a file that has been read to one data set, through a config that gets copied."""

    def __init__(self, coco: CocoFile) -> None:
        self._coco: CocoFile | None = coco

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def take(self) -> CocoFile | None:
        """Return the content once, and let go of it, as COCO's takes gigabytes."""
        coco, self._coco = self._coco, None
        return coco


@DATASETS.register_module()
class CocoFileDataset(CocoDataset):
    """``CocoDataset`` with label ``i`` for ``metainfo["classes"][i]``, whatever the file's order.

    ``CocoDataset`` numbers the classes as each file lists them, which silently mixes them up when
    two splits differ. Loading sets ``metainfo["category_ids"]`` to each label's id in this file.

    A pipeline's ``LoadImageFromFile`` reads local colour images through :func:`read_image`, with
    ``metainfo["pixel_range"]`` if there is one. Its ``LoadAnnotations`` draws masks only once they
    have been resized.

    Args:
        ignore_other_classes: Leave out the boxes of classes that ``metainfo`` lacks, instead of
            refusing the file.
        cached_steps: Keep each image as this many first steps of the pipeline leave it. They must
            draw no random numbers, and the next step must not change its input.
        cache_mb: The most memory for that, in each process. The image that was used longest
            ago makes room for a new one.
        parsed: The content of ``ann_file``, if the caller has read it already.
    """

    def __init__(
        self,
        *args: Any,
        pipeline: Sequence = (),
        ignore_other_classes: bool = False,
        cached_steps: int = 0,
        cache_mb: int = 1024,
        parsed: Parsed | None = None,
        **kwargs: Any,
    ) -> None:
        self.ignore_other_classes = ignore_other_classes
        self._parsed = parsed
        self._cached_steps = cached_steps
        self._cache: BoundedCache[dict] = BoundedCache(cache_mb)
        super().__init__(*args, pipeline=list(pipeline), **kwargs)
        self.pipeline.transforms = list(map(self._replacement, self.pipeline.transforms))

    def _replacement(self, step: Any) -> Any:
        """The config keeps MMDetection's names for these steps, which its inferencer looks for."""
        if type(step) is LoadImageFromFile and step.color_type == "color":
            if not (step.backend_args or "://" in self.data_prefix.get("img", "")):
                return _LoadImage(self.ann_file, step, self.metainfo.get("pixel_range"))
        elif type(step) is LoadAnnotations and step.with_mask and step.poly2mask:
            return _LoadLazyMasks(step)
        return step

    def prepare_data(self, idx: int) -> Any:
        if not self._cached_steps:
            return super().prepare_data(idx)
        data = self._cached(idx) | {"draw_another": self._draw_cached}
        return Compose(self.pipeline.transforms[self._cached_steps :])(data)

    def _draw_cached(self) -> dict:
        return self._cached(np.random.randint(len(self)))

    def _cached(self, idx: int) -> dict:
        def load() -> dict:
            return Compose(self.pipeline.transforms[: self._cached_steps])(self.get_data_info(idx))

        return self._cache.get(idx, load, lambda data: data["img"].nbytes)

    @without_collection()
    def full_init(self) -> None:
        super().full_init()

    def load_data_list(self) -> list[dict]:
        coco = (self._parsed and self._parsed.take()) or read_coco(self.ann_file)
        classes = self.metainfo["classes"]
        if not self.ignore_other_classes:
            check_classes_cover(list(map(class_name, classes)), coco, self.ann_file)
        ids = coco.category_ids or dict(
            zip(map(class_name, classes), self.metainfo.get("category_ids", ()), strict=False)
        )
        # A class that this split does not list gets an id that is no other class's.
        self.cat_ids = [ids.get(class_name(name), -1 - label) for label, name in enumerate(classes)]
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


class _LoadImage:
    def __init__(
        self, source: str, stock: LoadImageFromFile, pixel_range: Sequence[float] | None
    ) -> None:
        self.source = source
        self.dtype = "float32" if stock.to_float32 else "uint8"
        self.pixel_range = pixel_range

    def __call__(self, results: dict) -> dict:
        image = read_image(results["img_path"], self.pixel_range).astype(self.dtype, copy=False)
        height, width = image.shape[:2]
        check_labelled_size(results["img_path"], (width, height), results, self.source)
        results.update(img=image, img_shape=(height, width), ori_shape=(height, width))
        return results


class _LoadLazyMasks(LoadAnnotations):
    def __init__(self, stock: LoadAnnotations) -> None:
        self.__dict__ = dict(stock.__dict__)

    def _load_masks(self, results: dict) -> None:
        shape = results["ori_shape"]
        results["gt_masks"] = LazyMasks(self._process_masks(results), shape, shape)
