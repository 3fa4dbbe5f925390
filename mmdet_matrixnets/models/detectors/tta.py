"""Merge the detections of mirrored and rescaled views."""

import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.bbox import bbox_flip
from mmdet.utils import ConfigType, OptConfigType
from mmengine.model import BaseTTAModel
from mmengine.structures import InstanceData
from torch import nn

from ...ops import soft_nms
from ..decoding import MAX_PER_IMG
from ..streaming import cap_growth


@MODELS.register_module()
class SoftNMSTTAModel(BaseTTAModel):
    """Pool any detector's views by Soft-NMS. Boxes are merged; a winner keeps its own mask.

    Views must be mirrored, if at all, horizontally and before they are resized or padded.

    Args:
        module: The detector.
        nms: The keywords of ``soft_nms``.
        max_per_img: How many detections to keep. It grows with the area of a large first view.
    """

    def __init__(
        self,
        module: nn.Module | ConfigType,
        nms: OptConfigType = None,
        max_per_img: int = MAX_PER_IMG,
    ) -> None:
        super().__init__(module)
        self.nms = dict(nms or {})
        self.max_per_img = max_per_img

    def merge_preds(self, data_samples_list: list[SampleList]) -> SampleList:
        return [self._merge(views) for views in data_samples_list]

    def _merge(self, views: SampleList) -> DetDataSample:
        found = [_unmirror(view) for view in views]
        # Masks may be as large as the image, so only the winners' are copied.
        masks = [each.pop("masks") for each in found if "masks" in each]
        pooled = InstanceData.cat(found)
        dets, keep = soft_nms(
            pooled.bboxes,
            pooled.scores,
            pooled.labels,
            max_num=int(self.max_per_img * cap_growth(views[0].img_shape)),
            merge_weights=pooled.scores[:, None].expand(-1, 2),
            **self.nms,
        )
        merged = pooled[keep]
        merged.bboxes, merged.scores = dets[:, :4], dets[:, 4]
        if masks:
            single = [mask for stack in masks for mask in stack]
            winners = [single[index] for index in keep.tolist()]
            merged.masks = torch.stack(winners) if winners else masks[0][:0]
        views[0].pred_instances = merged
        return views[0]


def _unmirror(view: DetDataSample) -> InstanceData:
    found = view.pred_instances
    if view.get("flip"):
        found.bboxes = bbox_flip(found.bboxes, view.ori_shape)
        if "masks" in found:
            found.masks = found.masks.flip(-1)
    return found
