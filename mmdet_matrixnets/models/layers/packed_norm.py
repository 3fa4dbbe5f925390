"""GroupNorm on a packed map, with statistics for each layer and without a loop over them."""

from typing import Any

import torch
from torch import Tensor, nn

from .packing import Packing


def group_norm_by_layer(norm: nn.GroupNorm, x: Tensor, packing: Packing) -> Tensor:
    """Normalise each layer of a packed (B, C, H, W) map, in fp32 or better. Gaps get any value."""
    cells = x.movedim(1, -1).to(torch.promote_types(x.dtype, torch.float32))
    with torch.autocast(x.device.type, enabled=False):
        members = packing.members.to(cells.dtype)
        cells = _Standardise.apply(cells, members, norm.num_groups, norm.eps)
    # The copy lets an activation work in place.
    cells = torch.addcmul(norm.bias, cells, norm.weight) if norm.affine else cells.clone()
    return cells.movedim(-1, 1)


class _Standardise(torch.autograd.Function):
    """Keeps only its (B, H, W, C) output for the gradient, where autograd would keep three maps."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, members: Tensor, groups: int, eps: float) -> Tensor:
        y = x - _spread(_means(x, members, groups), members)
        scale = _means(y.square(), members, groups).add_(eps).rsqrt_()
        ctx.save_for_backward(y.mul_(_spread(scale, members)), scale, members)
        ctx.groups = groups
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        y, scale, members = ctx.saved_tensors
        with torch.autocast(y.device.type, enabled=False):
            shift, slope = (_means(each, members, ctx.groups) * scale for each in (grad, grad * y))
            result = _spread(scale, members).mul_(grad).sub_(_spread(shift, members))
            return result.addcmul_(y, _spread(slope, members), value=-1), None, None, None


def _means(x: Tensor, members: Tensor, groups: int) -> Tensor:
    """Return (B, L, C): the mean, over each layer, of each channel's group."""
    # One product for each row of the map gives a GPU enough to do in parallel.
    sums = (members.mT @ x).sum(1).unflatten(-1, (groups, -1))
    means = sums.mean(-1, keepdim=True) / members.sum((0, 1))[:, None, None]
    return means.expand_as(sums).flatten(2)


def _spread(values: Tensor, members: Tensor) -> Tensor:
    """Give each cell the (B, L, C) values of its layer."""
    return (members.flatten(0, 1) @ values).unflatten(1, members.shape[:2])
