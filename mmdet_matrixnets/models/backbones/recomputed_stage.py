"""A ResNet stage that is computed twice, rather than kept for the backward pass."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from mmdet.models.layers import ResLayer
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint


class RecomputedStage(ResLayer):
    """Unlike ResNet's ``with_cp``, it suits one stage, and counts a batch once in its norms."""

    def forward(self, x: Tensor) -> Tensor:
        if not (torch.is_grad_enabled() and x.requires_grad):
            return super().forward(x)
        return checkpoint(
            super().forward,
            x,
            use_reentrant=False,
            context_fn=lambda: (nullcontext(), self._keeping_statistics()),
        )

    @contextmanager
    def _keeping_statistics(self) -> Iterator[None]:
        norms = [module for module in self.modules() if isinstance(module, _BatchNorm)]
        saved = [(n, key, buffer) for n in norms for key, buffer in n.named_buffers()]
        for norm, key, buffer in saved:
            setattr(norm, key, buffer.clone())
        try:
            yield
        finally:
            for norm, key, buffer in saved:
                setattr(norm, key, buffer)
