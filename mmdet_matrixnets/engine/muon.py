"""Muon (Jordan et al., 2024) for the layers that start from nothing, and AdamW for the others.

PyTorch's own Muon takes only matrices, and one kind of parameter for each optimiser.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from mmdet.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIM_WRAPPERS, OPTIMIZERS
from mmengine.model import is_model_wrapper
from torch import Tensor, nn

from ..compat.precision import amp_dtype, has_fast_amp

_QUINTIC, _ROUNDS = (3.4445, -4.7750, 2.0315), 5
# The root mean square of a typical step of AdamW, so that one learning rate serves both.
_ADAM_RMS = 0.2


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.AdamW):
    """AdamW, except that a group with ``muon=True`` steps along its orthogonalised momentum."""

    def __init__(self, params: Iterable, momentum: float = 0.95, **kwargs: Any) -> None:
        super().__init__(params, **kwargs)
        self.momentum = momentum
        # A loss scaler would leave it to a fused optimiser to skip a step that has overflowed.
        self._step_supports_amp_scaling = False

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        groups = self.param_groups
        self.param_groups = [group for group in groups if not group.get("muon")]
        try:
            super().step()
        finally:
            self.param_groups = groups
        for group in (group for group in groups if group.get("muon")):
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for weights in by_shape.values():
                self._step_alike(weights, group["lr"], group["weight_decay"])

    def _step_alike(self, weights: list[Tensor], lr: float, decay: float) -> None:
        """Step weights of one shape, whose products can then be batched."""
        gradients: Any = [weight.grad for weight in weights]
        for weight in weights:
            if not self.state[weight]:
                self.state[weight].update(step=torch.zeros(()), exp_avg=torch.zeros_like(weight))
        means = [self.state[weight]["exp_avg"] for weight in weights]
        torch._foreach_lerp_(means, gradients, 1 - self.momentum)
        ahead = torch.stack(torch._foreach_lerp(gradients, means, self.momentum))
        steps = orthogonalize(ahead.flatten(2))
        size = _ADAM_RMS * max(steps.shape[1:]) ** 0.5
        torch._foreach_mul_(weights, 1 - lr * decay)
        torch._foreach_add_(weights, steps.float().view(ahead.shape).unbind(), alpha=-lr * size)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring every singular value of (N, R, C) matrices near 1, by Newton-Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT.contiguous()
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    has_bf16 = has_fast_amp(x.device) and amp_dtype(x.device) == torch.bfloat16
    x, (a, b, c) = x.bfloat16() if has_bf16 else x, _QUINTIC
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class MuonConstructor:
    """Sort a detector's parameters into at most five groups, where MMEngine makes one for each.

    Biases and norms are not decayed. The convolutions of the neck and the head use Muon, but for
    those that output scores.

    Args:
        paramwise_cfg: ``backbone_lr_mult``, the pretrained weights' share of the learning rate.
    """

    def __init__(self, optim_wrapper_cfg: dict, paramwise_cfg: dict | None = None) -> None:
        self.wrapper_cfg = {"type": "OptimWrapper", **optim_wrapper_cfg}
        self.backbone_lr_mult = (paramwise_cfg or {}).get("backbone_lr_mult", 1.0)

    def __call__(self, model: nn.Module) -> Any:
        model = model.get_submodule("module") if is_model_wrapper(model) else model
        wrapper = dict(self.wrapper_cfg)
        settings, groups = wrapper.pop("optimizer"), defaultdict(list)
        for name, weight in model.named_parameters():
            if weight.requires_grad:
                is_trunk = name.startswith("backbone.")
                is_hidden = (
                    weight.ndim == 4 and not is_trunk and not re.search("classifier|logits", name)
                )
                groups[is_trunk, weight.ndim > 1, is_hidden].append(weight)
        parameters = [
            {"params": weights, "muon": is_hidden}
            | {"lr": settings["lr"] * (self.backbone_lr_mult if is_trunk else 1)}
            | ({} if decays else {"weight_decay": 0.0})
            for (is_trunk, decays, is_hidden), weights in sorted(groups.items(), key=lambda g: g[0])
        ]
        optimizer = OPTIMIZERS.build({**settings, "params": parameters})
        return OPTIM_WRAPPERS.build(wrapper, default_args={"optimizer": optimizer})
