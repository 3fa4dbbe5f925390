"""Keep predicted masks at the size of their boxes."""

from typing import Any

import torch
from mmdet.models.roi_heads import FCNMaskHead
from torch import Tensor, nn

from ...compat.recast import recast


def keep_masks_in_boxes(model: nn.Module) -> None:
    """Make a plain mask head return probabilities in each box, and not a whole image for each."""
    owner: Any = getattr(model, "roi_head", model)
    head = getattr(owner, "mask_head", None)
    is_plain = type(head) is FCNMaskHead and not hasattr(owner, "mask_iou_head")
    if is_plain and (owner is model or owner.test_cfg.get("mask_thr_binary") == 0.5):
        recast(head, _BoxMaskHead)  # type: ignore[arg-type]


class _BoxMaskHead(FCNMaskHead):
    def _predict_by_feat_single(
        self,
        mask_preds: Tensor,
        bboxes: Tensor,
        labels: Tensor,
        img_meta: dict,
        rcnn_test_cfg: Any,
        rescale: bool = False,
        activate_map: bool = False,
    ) -> Tensor:
        if rescale:  # MMDetection leaves it to this method to scale the caller's boxes.
            bboxes /= bboxes.new_tensor(img_meta["scale_factor"]).repeat(2)
        channels = torch.zeros_like(labels) if self.class_agnostic else labels
        chosen = mask_preds[torch.arange(len(labels), device=labels.device), channels].float()
        return chosen if activate_map else chosen.sigmoid()
