"""A one-stage detector that also predicts a mask in each box."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox2roi
from mmdet.utils import ConfigType
from mmengine.config import ConfigDict
from torch import Tensor

from ...ops import matrix_roi_align
from ..dense_heads.xaligned_head import visible_boxes
from ..streaming import LargeImage
from ..task_modules.ground_truth import without_empty_boxes
from .matrix_detector import MatrixDetector

_JITTER = 0.05
_MASKS_AT_ONCE = 256


@MODELS.register_module()
class MatrixMaskDetector(MatrixDetector):
    """:class:`MatrixDetector` with Mask R-CNN's mask head on the matrix's first layer.

    The head learns from the labelled boxes, and needs each mask drawn over the visible part of its
    box, as ``RandomView`` gives them.

    Args:
        mask_head: An ``FCNMaskHead``.
        roi_size: The side of the grid that is pooled from each box.
        masks_per_step: How many of a batch's objects are learnt at most.
        kwargs: The arguments of :class:`MatrixDetector`.
    """

    kept_layers = 1

    def __init__(
        self,
        layout: ConfigType,
        mask_head: ConfigType,
        roi_size: int = 14,
        masks_per_step: int = 48,
        **kwargs: Any,
    ) -> None:
        super().__init__(layout, **kwargs)
        self.mask_head = MODELS.build(mask_head).to(memory_format=self.memory_format)
        self.roi_size = roi_size
        self.masks_per_step = masks_per_step
        self.mask_cfg = ConfigDict(mask_thr_binary=0.5)

    def mask_logits(self, maps: Sequence[Tensor], rois: Tensor) -> Tensor:
        """Return (R, classes, H, W) logits for (R, 5) RoIs: an image's index, then xyxy."""
        layers, strides = torch.zeros_like(rois[:, 0]).long(), self.layout.strides[:1]
        size = (self.roi_size, self.roi_size)
        pooled = matrix_roi_align(maps[:1], rois, layers, strides, size, validate_indices=False)
        return self.mask_head(pooled)

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict:
        samples, maps = without_empty_boxes(batch_data_samples), self.extract_feat(batch_inputs)
        rois, labels, targets = self._sample_masks(samples)
        logits = self._own_logits(maps, rois, labels)
        total = F.binary_cross_entropy_with_logits(
            logits, F.interpolate(targets, logits.shape[1:], mode="area")[:, 0], reduction="sum"
        )
        return self.bbox_head.loss(maps, samples) | {
            "loss_mask": 2 * total / max(logits.numel(), 1)
        }

    def predict(
        self,
        batch_inputs: Tensor | LargeImage,
        batch_data_samples: SampleList,
        rescale: bool = True,
    ) -> SampleList:
        metas = [sample.metainfo for sample in batch_data_samples]
        candidates, maps = self._detect(batch_inputs)
        results = self.bbox_head.finish(candidates, metas, rescale=False)
        rois = bbox2roi([found.bboxes for found in results]).split(_MASKS_AT_ONCE)
        labels = torch.cat([found.labels for found in results]).split(_MASKS_AT_ONCE)
        logits = torch.cat(
            [self._own_logits(maps, *part) for part in zip(rois, labels, strict=True)]
        )
        logits = logits[:, None].expand(-1, self.mask_head.num_classes, -1, -1)
        results = self.mask_head.predict_by_feat(
            logits.split(list(map(len, results))),
            results,
            metas,
            self.mask_cfg,
            rescale,
        )
        return self.add_pred_to_datasample(batch_data_samples, results)

    def _own_logits(self, maps: Sequence[Tensor], rois: Tensor, labels: Tensor) -> Tensor:
        """Return the (R, H, W) logits of each RoI's own class."""
        rows = torch.arange(len(labels), device=labels.device)
        return self.mask_logits(maps, rois)[rows, labels].float()

    def _sample_masks(self, samples: SampleList) -> tuple[Tensor, Tensor, Tensor]:
        """Return some RoIs that are off as a detection would be, their labels, and their masks."""
        image, labels, boxes, _ = visible_boxes(samples, self.data_preprocessor.device)
        chosen = torch.randperm(len(boxes))[: self.masks_per_step]
        masks = torch.from_numpy(np.concatenate([s.gt_instances.masks.masks for s in samples]))[
            chosen
        ]
        rois, labels = torch.cat([image[:, None], boxes], 1)[chosen], labels[chosen]
        # The shifts of the four sides, as shares of the box's width and height.
        shifts = _JITTER * torch.randn_like(rois[:, 1:])
        rois[:, 1:] += shifts * (rois[:, 3:] - rois[:, 1:3]).repeat(1, 2)
        zoom, offset = 1 + shifts[:, 2:] - shifts[:, :2], shifts[:, 2:] + shifts[:, :2]
        masks = masks[:, None].to(rois)
        if len(masks):
            grid = F.affine_grid(
                torch.cat([zoom.diag_embed(), offset[..., None]], 2), list(masks.shape), False
            )
            masks = F.grid_sample(masks, grid.to(masks), align_corners=False)
        return rois, labels, masks
