"""1 x 1 convolutions, kept from a slow path of PyTorch.

With one thread, torch 2.14 gives them to MKL, which on AMD's CPUs takes twice as long as oneDNN.
"""

import torch
from torch import Tensor, nn

from .matmul import suits_onednn


class PointwiseConv2d(nn.Conv2d):
    """A 1 x 1 ``Conv2d`` that predicts through oneDNN where that is faster."""

    def forward(self, x: Tensor) -> Tensor:
        if not (x.ndim == 4 and suits_onednn(x, self.weight)):
            return super().forward(x)
        return torch.mkldnn_convolution(x, self.weight, self.bias, (0, 0), (1, 1), (1, 1), 1)

    @classmethod
    def can_replace(cls, conv: nn.Module) -> bool:
        if type(conv) is not nn.Conv2d:
            return False
        shape = conv.kernel_size, conv.stride, conv.padding, conv.groups
        return shape == ((1, 1), (1, 1), (0, 0), 1)
