"""The heads of MMDetection 3.3 to 3.5 place boxes in the type of their outputs.

Under mixed precision that is bfloat16 or fp16, whose steps at 1,000 pixels are 4 and 0.5 pixels.
"""

from typing import Any

from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.roi_heads import BBoxHead
from mmengine.utils import apply_to
from torch import Tensor, nn


def decode_in_fp32(model: nn.Module) -> None:
    """Make MMDetection's heads output fp32. Doing so again changes nothing."""
    for head in model.modules():
        is_head = isinstance(head, BaseDenseHead | BBoxHead)
        if is_head and _outputs_in_fp32 not in head._forward_hooks.values():
            head.register_forward_hook(_outputs_in_fp32)


def _outputs_in_fp32(head: nn.Module, inputs: Any, outputs: Any) -> Any:
    return apply_to(
        outputs, lambda x: isinstance(x, Tensor) and x.is_floating_point(), Tensor.float
    )
