"""A ResNet stage that is computed twice, rather than kept for the backward pass.

In MMDetection 3.3 to 3.5, ResNet's ``with_cp`` applies to all stages or none, and counts each batch
twice in the statistics of their norms.
"""

from contextlib import nullcontext

import torch
from mmdet.models.layers import ResLayer
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

from .recast import recast


class RecomputedStage(ResLayer):
    def forward(self, x: Tensor) -> Tensor:
        if not (torch.is_grad_enabled() and x.requires_grad):
            return super().forward(x)
        return checkpoint(
            super().forward,
            x,
            use_reentrant=False,
            context_fn=lambda: (nullcontext(), _KeepingStatistics(self)),
        )


class _KeepingStatistics:
    """Lend the norms copies of their buffers.

    Each backward pass through one graph enters the same object, which a generator would not allow.
    """

    def __init__(self, stage: nn.Module) -> None:
        self._norms = [module for module in stage.modules() if isinstance(module, _BatchNorm)]

    def __enter__(self) -> None:
        self._saved = [(n, *named) for n in self._norms for named in n.named_buffers(recurse=False)]
        for norm, key, buffer in self._saved:
            setattr(norm, key, buffer.clone())

    def __exit__(self, *error: object) -> None:
        for norm, key, buffer in self._saved:
            setattr(norm, key, buffer)


def recompute_first_stage(backbone: nn.Module) -> None:
    """Make a ResNet's ``layer1`` a :class:`RecomputedStage`. Other backbones stay as they are."""
    stage = getattr(backbone, "layer1", None)
    if stage is not None and type(stage) is ResLayer:
        recast(stage, RecomputedStage)
