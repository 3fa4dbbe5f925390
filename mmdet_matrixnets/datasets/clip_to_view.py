"""Hand a crop to a head that cannot tell a cut from an object's end."""

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS
from mmdet.structures.bbox import autocast_box_type
from mmdet.structures.mask import BitmapMasks


@TRANSFORMS.register_module()
class ClipToView(BaseTransform):
    """Clip the boxes of a ``RandomView``, and draw its masks at the size of the crop."""

    @autocast_box_type()
    def transform(self, results: dict) -> dict:
        boxes, shape = results["gt_bboxes"].clone(), results["img_shape"]
        boxes.clip_(shape)
        if "gt_masks" in results:
            masks = _paste(results["gt_masks"].masks, boxes.tensor.numpy(), shape)
            results = results | {"gt_masks": BitmapMasks(masks, *shape)}
        return results | {"gt_bboxes": boxes}


def _paste(masks: np.ndarray, boxes: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Stretch each mask over the pixels of its box, of which there is at least one."""
    pasted = np.zeros((len(masks), *shape), np.uint8)
    starts = np.minimum(boxes[:, :2].round(), np.array(shape[::-1]) - 1).astype(int)
    ends = np.maximum(boxes[:, 2:].round().astype(int), starts + 1)
    for canvas, mask, (left, top), (right, bottom) in zip(pasted, masks, starts, ends, strict=True):
        size = int(right - left), int(bottom - top)
        canvas[top:bottom, left:right] = cv2.resize(mask.astype(np.float32), size) >= 0.5
    return pasted
