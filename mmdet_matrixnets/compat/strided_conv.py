"""Strided convolutions, kept from two faults of oneDNN's backward pass with AVX-512.

Both are in torch 2.14. On a map of one column, the weight's bfloat16 gradient is garbage. A 1 x 1
kernel on fewer than 16 channels, channels-last, writes out of bounds.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .recast import recast


class StridedConv2d(nn.Conv2d):
    """``Conv2d`` that takes its stride by slicing in those two cases."""

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu and torch.is_grad_enabled():
            down, across = self.stride
            if self.kernel_size == (1, 1) and self.padding == (0, 0) and x.shape[1] < 16:
                return F.conv2d(
                    x[..., ::down, ::across], self.weight, self.bias, groups=self.groups
                )
            if x.shape[-1] == 1:
                y = F.conv2d(
                    x, self.weight, self.bias, (down, 1), self.padding, self.dilation, self.groups
                )
                return y[..., ::across]
        return super().forward(x)


def guard_strided_convs(model: nn.Module) -> None:
    """Make each plain, strided convolution of a model a :class:`StridedConv2d`."""
    for conv in model.modules():
        if type(conv) is nn.Conv2d and max(conv.stride) > 1 and conv.padding_mode == "zeros":
            recast(conv, StridedConv2d)
