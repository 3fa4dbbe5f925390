"""The pyramid of the published checkpoints."""

from collections.abc import Sequence

import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.utils import OptMultiConfig
from mmengine.model import BaseModule
from torch import Tensor, nn


@MODELS.register_module()
class CascadedFPN(BaseModule):
    """An FPN that passes each level down after smoothing it, and leaves the top one unsmoothed.

    Two further levels come from the last input, as in RetinaNet.

    Args:
        in_channels: Channels of each input, finest first.
        out_channels: Channels of each of the ``len(in_channels) + 2`` outputs.
    """

    def __init__(
        self, in_channels: Sequence[int], out_channels: int, init_cfg: OptMultiConfig = None
    ) -> None:
        super().__init__(init_cfg or {"type": "Normal", "layer": "Conv2d", "std": 0.01})
        self.laterals = nn.ModuleList(nn.Conv2d(width, out_channels, 1) for width in in_channels)
        self.smoothers = nn.ModuleList(
            nn.Conv2d(out_channels, out_channels, 3, padding=1) for _ in in_channels[:-1]
        )
        self.p6 = nn.Conv2d(in_channels[-1], out_channels, 3, stride=2, padding=1)
        self.p7 = nn.Conv2d(out_channels, out_channels, 3, stride=2, padding=1)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        p6 = self.p6(inputs[-1])
        levels = [self.laterals[-1](inputs[-1]), p6, self.p7(F.relu(p6))]
        for index in reversed(range(len(self.smoothers))):
            lateral = self.laterals[index](inputs[index])
            above = F.interpolate(levels[0], size=lateral.shape[-2:], mode="nearest")
            levels.insert(0, self.smoothers[index](lateral + above))
        return tuple(levels)
