"""Anchors with the shape of their layer."""

from typing import Any

import torch
from mmdet.models.task_modules import AnchorGenerator
from mmdet.registry import TASK_UTILS
from mmdet.utils import ConfigType
from torch import Tensor

from ...matrix import MatrixLayout
from ...uploads import uploaded


@TASK_UTILS.register_module()
class MatrixAnchorGenerator(AnchorGenerator):
    """``AnchorGenerator`` with sizes in each layer's own cells, and so as wide or tall as those.

    With ``scales=[4]``, the anchors of a layer with strides (16, 64) are 64 high and 256 wide.

    Args:
        layout: The layers. The detector passes its own.
        kwargs: ``scales``, ``ratios`` and the other arguments of ``AnchorGenerator``.
    """

    def __init__(self, layout: MatrixLayout | ConfigType, **kwargs: Any) -> None:
        # MMDetection's strides are (width, height).
        strides = [stride[::-1] for stride in MatrixLayout.build(layout).strides]
        kwargs.setdefault("ratios", [1.0])
        super().__init__(strides=strides, base_sizes=[1] * len(strides), **kwargs)

    def gen_base_anchors(self) -> list[Tensor]:
        in_cells = zip(super().gen_base_anchors(), self.strides, strict=True)
        return [anchors * anchors.new_tensor(stride * 2) for anchors, stride in in_cells]


def base_anchors(generator: AnchorGenerator, device: torch.device) -> Tensor:
    """Return the (L, shapes, 4) anchors of each layer's first cell."""
    return torch.stack([uploaded(anchors, device) for anchors in generator.base_anchors])
