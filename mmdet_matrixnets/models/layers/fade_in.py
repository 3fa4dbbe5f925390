"""How far the layers that were grown on a trained pyramid have come into use."""

import torch
from torch import Tensor, nn

from ...matrix import MatrixLayout


class FadeIn(nn.Module):
    """A share that starts at 0, and rises to 1 over the first ``steps`` steps of training.

    It is saved with the weights. As a float, it is also averaged with them by an ``EMAHook``.
    """

    share: Tensor
    is_new: Tensor

    def __init__(self, layout: MatrixLayout, steps: int) -> None:
        super().__init__()
        self.steps = steps
        self.register_buffer("share", torch.zeros(()))
        is_new = torch.tensor([row != column for row, column in layout.layers])
        self.register_buffer("is_new", is_new, persistent=False)

    def advance(self) -> None:
        if self.training:
            self.share.add_(1 / self.steps).clamp_(max=1)

    def by_layer(self) -> Tensor:
        """Return (L,) factors, which are 1 on the diagonal."""
        return self.share.where(self.is_new, 1)
