"""Make a network of fixed size compute what it would on a smaller input.

Padding is not harmless: it moves the border that convolutions see, and enters GroupNorm's
statistics. A model that was not trained on it loses points of AP.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from mmcv.cnn import ConvModule
from torch import Tensor, nn

from ..models.layers import SharedConv

_NO_SCORE = -1e4


class Padding:
    """The part of each map that lies beyond the input which the model would have been given.

    Args:
        shape: The (height, width) of the graph's input.
        used: (B, 2) the height and width of each smaller input, at its top left.
    """

    def __init__(self, shape: torch.Size, used: Tensor) -> None:
        self.shape = shape
        self.used = used
        self._masks: dict[torch.Size, Tensor] = {}

    @contextmanager
    def hidden_from(self, model: nn.Module, head: nn.Module) -> Iterator[None]:
        """Within the block, backbone, neck and head do not see the padding, nor score in it."""
        parts = [part for name, part in model.named_children() if name in ("backbone", "neck")]
        hidden = {m.conv for m in head.modules() if isinstance(m, SharedConv | ConvModule)}
        with ExitStack() as hooks:
            for module in nn.ModuleList([*parts, head]).modules():
                if isinstance(module, nn.GroupNorm):
                    hooks.enter_context(module.register_forward_hook(self._normalize))
                elif isinstance(module, nn.Conv2d) and module.kernel_size != (1, 1):
                    hooks.enter_context(module.register_forward_pre_hook(self._zero))
                elif isinstance(module, nn.MaxPool2d):
                    hooks.enter_context(module.register_forward_pre_hook(self._lower))
                    hooks.enter_context(module.register_forward_hook(self._zero_output))
                elif isinstance(module, nn.AdaptiveAvgPool2d) and module.output_size in (1, (1, 1)):
                    hooks.enter_context(module.register_forward_pre_hook(self._for_mean))
            for module in head.modules():
                if isinstance(module, nn.Conv2d) and module not in hidden:
                    hooks.enter_context(module.register_forward_hook(self._silence))
            yield

    def replicated(self, x: Tensor) -> Tensor:
        """Fill the padding with the last row and column, as RoIAlign does beyond a border."""
        for axis in (0, 1):
            cells, counts = self._axis(x, axis)
            nearest = cells.minimum(counts - 1).clamp(min=0)
            x = torch.stack([x[i].index_select(1 + axis, nearest[i]) for i in range(len(x))])
        return x

    def _axis(self, x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
        """Return the numbers of a map's rows or columns, and (B, 1) how many are not padding."""
        stride, size = 1, x.shape[2 + axis]
        while stride * size < self.shape[axis]:
            stride *= 2
        return torch.arange(size), (self.used[:, axis, None] + stride - 1) // stride

    def _mask(self, x: Tensor) -> Tensor:
        if x.shape[2:] not in self._masks:
            rows, columns = (torch.lt(*self._axis(x, axis)) for axis in (0, 1))
            self._masks[x.shape[2:]] = (rows[:, None, :, None] & columns[:, None, None]).float()
        return self._masks[x.shape[2:]]

    def _zero(self, module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return inputs[0] * self._mask(inputs[0])

    def _zero_output(self, module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return self._zero(module, (output,))

    def _lower(self, module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return self._silence(module, inputs, inputs[0])

    def _for_mean(self, module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        mask = self._mask(inputs[0])
        return inputs[0] * (mask / _share(mask))

    def _silence(self, module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        return output + (1 - self._mask(output)) * _NO_SCORE

    def _normalize(self, norm: nn.GroupNorm, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        x, mask = inputs[0].unflatten(1, (norm.num_groups, -1)), self._mask(output)
        mask, share = mask[:, None], _share(mask)[:, None]

        def mean(values: Tensor) -> Tensor:
            return values.mean((2, 3, 4), keepdim=True) / share

        x = (x - mean(x * mask)) * mask
        x = (x * (mean(x * x) + norm.eps).rsqrt()).flatten(1, 2)
        return x * norm.weight[:, None, None] + norm.bias[:, None, None] if norm.affine else x


def _share(mask: Tensor) -> Tensor:
    return mask.mean((2, 3), keepdim=True).clamp(min=1e-9)
