"""The augmentation of the automatic recipe: one warp and one colour matrix for each crop."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS
from mmdet.structures.bbox import autocast_box_type
from mmdet.structures.mask import BitmapMasks

from .colour import GREY_WEIGHTS
from .lazy_masks import LazyMasks, draw_target

_MASK_SIDE = 56
_FILL = (104, 116, 124)  # ImageNet's mean colour.
# In pixels of the crop. So little of a cut object shows that no one could tell what it is.
_LEAST_VISIBLE, _LEAST_SHARE = 24, 0.3


@TRANSFORMS.register_module()
class RandomView(BaseTransform):
    """Cut a crop of fixed size at a random zoom, mirror it, and jitter its colours.

    Boxes are not clipped, so that a head can tell a cut from an end; ``XAlignedHead`` does. A box
    is dropped only if the crop misses it, and ignored if just a scrap of it shows. Being thin is no
    reason for either. Each mask is drawn over the visible part of its box, on a grid of 56 x 56.
    The input is left unchanged, so it may come from a cache.

    Args:
        size: The (height, width) of the crop.
        zoom: The largest factor by which the image is enlarged or shrunk.
        stretch: The same for its ratio.
        flip: The chance of a mirror image.
        on_object: The chance that the crop is placed over a random object, and not anywhere.
        color: The strength of the change in brightness, contrast and saturation.
        mosaic: The chance that the crop shows two images, which meet at their borders. A model
            then neither needs a border beside an object, nor takes a seam for one. The second
            image comes from a ``CocoFileDataset`` with ``cached_steps``.
    """

    def __init__(
        self,
        size: Sequence[int],
        zoom: float = 1.35,
        stretch: float = 1.15,
        flip: float = 0.5,
        on_object: float = 0.8,
        color: float = 0.3,
        mosaic: float = 0.0,
    ) -> None:
        self.size = tuple(size)
        self.zoom = zoom
        self.stretch = stretch
        self.flip = flip
        self.on_object = on_object
        self.color = color
        self.mosaic = mosaic

    @autocast_box_type()
    def transform(self, results: dict) -> dict:
        crop = np.array(self.size[::-1])
        if not (self.mosaic and np.random.rand() < self.mosaic):
            return self._view(results, crop)
        axis = np.random.randint(2)
        along = np.arange(2) == axis
        seam = along * np.round(crop * np.random.uniform(0.15, 0.85)).astype(int)
        first = self._view(results, np.where(along, seam, crop), border=(axis, 1))
        second = self._view(results["draw_another"](), crop - seam, border=(axis, 0))
        return _joined(first, second, seam) | {"img_shape": self.size}

    def _view(self, results: dict, crop: np.ndarray, border: tuple[int, int] | None = None) -> dict:
        """Cut a (width, height). ``border`` names an axis and its end at which the image ends."""
        image = results["img"]
        zoom, stretch = (_log_uniform(limit) for limit in (self.zoom, self.stretch))
        scale = zoom * np.array([stretch, 1 / stretch]) ** 0.5
        boxes = results["gt_bboxes"].tensor.numpy().reshape(-1, 2, 2) * scale
        ignored = results["gt_ignore_flags"]
        extent = np.array(image.shape[1::-1]) * scale
        start, is_mirrored = (
            self._place(boxes[~ignored], extent, crop),
            np.random.rand() < self.flip,
        )
        if border:
            axis, end = border
            start[axis] = (extent - crop)[axis] * (end != (is_mirrored and axis == 0))
        boxes, shift = boxes - start, -start
        if is_mirrored:
            boxes[..., 0] = crop[0] - boxes[:, ::-1, 0]
            scale[0], shift[0] = -scale[0], crop[0] - shift[0]
        # OpenCV counts from the centre of the first pixel, and boxes from its corner.
        matrix = np.column_stack([np.diag(scale), shift + (scale - 1) / 2])
        view = cv2.warpAffine(image, matrix, crop.tolist(), borderValue=_FILL)

        whole, visible = np.diff(boxes, axis=1)[:, 0], np.diff(boxes.clip(0, crop), axis=1)[:, 0]
        is_scrap = (visible < np.minimum(_LEAST_SHARE * whole, _LEAST_VISIBLE)).any(1)
        kept = (visible > 0).all(1)
        if "gt_masks" in results:
            windows = (boxes[kept].clip(0, crop) - shift) / scale
            results = results | {"gt_masks": _masks_in(results["gt_masks"][kept], windows)}
        return results | {
            "img": self._jitter(view),
            "img_shape": view.shape[:2],
            "gt_bboxes": type(results["gt_bboxes"])(boxes[kept].reshape(-1, 4).astype(np.float32)),
            "gt_bboxes_labels": results["gt_bboxes_labels"][kept],
            "gt_ignore_flags": (ignored | is_scrap)[kept],
        }

    def _place(self, boxes: np.ndarray, extent: np.ndarray, crop: np.ndarray) -> np.ndarray:
        """Choose the crop's corner. It holds as much of the image, and of the object, as it can."""
        low, high = np.sort([0 * crop, extent - crop], 0)
        if not (len(boxes) and np.random.rand() < self.on_object):
            return np.random.uniform(low, high, 2)
        start, end = boxes[np.random.randint(len(boxes))]
        first, last = np.sort([start, end - crop], 0).clip(low, high)
        return np.random.uniform(first, last, 2)

    def _jitter(self, image: np.ndarray) -> np.ndarray:
        brightness, contrast, saturation = (_log_uniform(1 + self.color) for _ in range(3))
        mixing = saturation * np.eye(3) + (1 - saturation) * GREY_WEIGHTS
        gains = brightness * np.exp(np.random.normal(0, self.color / 10, (3, 1)))
        offset = (1 - contrast) * (GREY_WEIGHTS @ np.array(cv2.mean(image))[:3])
        return cv2.transform(image, gains * np.column_stack([contrast * mixing, [offset] * 3]))


def _joined(first: dict, second: dict, seam: np.ndarray) -> dict:
    """Put two views together, so that the second begins at an (x, y) on the first one's border."""
    second["gt_bboxes"].translate_(seam.tolist())
    joined = {"img": np.concatenate([first["img"], second["img"]], int(seam[0] > 0))}
    for key in first.keys() & {"gt_bboxes", "gt_masks"}:
        joined[key] = first[key].cat([first[key], second[key]])
    for key in ("gt_bboxes_labels", "gt_ignore_flags"):
        joined[key] = np.concatenate([first[key], second[key]])
    return first | joined


def _masks_in(masks: LazyMasks, windows: np.ndarray) -> BitmapMasks:
    """Draw each mask in its (2, 2) window of the image. A window from right to left mirrors it."""
    if not isinstance(masks, LazyMasks):
        raise ValueError("RandomView needs the masks of a CocoFileDataset, with poly2mask=True")
    windows = windows * np.divide(masks.labelled_shape[::-1], (masks.width, masks.height))
    drawn = np.empty((len(masks), _MASK_SIDE, _MASK_SIDE), np.float32)
    for row, (source, window) in enumerate(zip(masks.sources, windows, strict=True)):
        upright = draw_target(source, np.sort(window, 0).ravel().tolist(), drawn.shape[1:])
        drawn[row] = upright[:, ::-1] if window[0, 0] > window[1, 0] else upright
    return BitmapMasks(drawn, _MASK_SIDE, _MASK_SIDE)


def _log_uniform(limit: float) -> float:
    return math.exp(np.random.uniform(-1, 1) * math.log(limit))
