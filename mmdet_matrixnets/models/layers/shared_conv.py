"""A convolution that several layers of the matrix share."""

import copy

from mmcv.cnn import build_activation_layer, build_norm_layer
from mmdet.utils import OptConfigType
from mmengine.model import xavier_init
from mmengine.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class CellNorm(nn.LayerNorm):
    """Layer norm over the channels of each cell of (N, C, ...). It keeps a tower windowed."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.movedim(1, -1)).movedim(-1, 1)


class SharedConv(nn.Module):
    """A 3 x 3 convolution, norm and activation, applied to ``num_layers`` layers.

    Layers differ in their statistics, so a norm that keeps running ones has a copy per layer.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        num_layers: int,
        stride: tuple[int, int] = (1, 1),
        norm_cfg: OptConfigType = None,
        act_cfg: OptConfigType = None,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, 3, stride, padding=1)
        norm = build_norm_layer(norm_cfg, out_channels)[1] if norm_cfg else nn.Identity()
        copies = num_layers if getattr(norm, "track_running_stats", False) else 1
        self.norms = nn.ModuleList(copy.deepcopy(norm) for _ in range(copies))
        self.activation = build_activation_layer(act_cfg) if act_cfg else nn.Identity()
        xavier_init(self.conv, distribution="uniform")

    @property
    def is_local(self) -> bool:
        """Whether the output at a cell depends on nothing but the nine cells around it."""
        return isinstance(self.norms[0], nn.Identity | CellNorm)

    def forward(self, x: Tensor, layer: int) -> Tensor:
        return self.activate(self.conv(x), layer)

    def activate(self, x: Tensor, layer: int) -> Tensor:
        """Apply the norm and the activation to the convolution's output on the given layer."""
        return self.activation(self.norms[layer % len(self.norms)](x))
