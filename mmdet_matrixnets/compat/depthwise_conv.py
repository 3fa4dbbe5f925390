"""Depthwise convolutions, kept from a slow path of oneDNN.

In torch 2.14, their backward pass takes 3 to 70 times as long in bfloat16 as in fp32, unless the
kernel is 3 x 3 with a stride of 1.
"""

import torch
from torch import Tensor, nn

from .recast import recast
from .strided_conv import StridedConv2d


class DepthwiseConv2d(StridedConv2d):
    """``Conv2d`` that leaves mixed precision while it is trained on a CPU."""

    def forward(self, x: Tensor) -> Tensor:
        if not (x.is_cpu and torch.is_grad_enabled() and torch.is_autocast_enabled("cpu")):
            return super().forward(x)
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.float()).to(torch.get_autocast_dtype("cpu"))


def guard_depthwise_convs(model: nn.Module) -> None:
    """Make each plain convolution of a model that would be slow a :class:`DepthwiseConv2d`."""
    for conv in model.modules():
        is_plain = type(conv) is nn.Conv2d and conv.padding_mode == "zeros"
        is_depthwise = is_plain and conv.groups == conv.in_channels > 1  # type: ignore[operator]
        if is_depthwise and (conv.kernel_size, conv.stride) != ((3, 3), (1, 1)):
            recast(conv, DepthwiseConv2d)
