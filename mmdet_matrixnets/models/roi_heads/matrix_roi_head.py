"""The second stage, safe under mixed precision."""

from typing import Any

from mmdet.models.roi_heads import StandardRoIHead
from mmdet.registry import MODELS
from torch import Tensor


@MODELS.register_module()
class MatrixRoIHead(StandardRoIHead):
    """``StandardRoIHead`` with fp32 outputs, since bfloat16 cannot rank scores or place boxes."""

    def _bbox_forward(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        return _in_fp32(super()._bbox_forward(*args, **kwargs), "cls_score", "bbox_pred")

    def _mask_forward(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        return _in_fp32(super()._mask_forward(*args, **kwargs), "mask_preds")


def _in_fp32(results: dict[str, Tensor], *keys: str) -> dict[str, Tensor]:
    return results | {key: results[key].float() for key in keys}
