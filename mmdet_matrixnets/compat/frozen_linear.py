"""Linear layers that are not trained, kept from repeating work on their weights.

In torch 2.16, mixed precision on a CPU converts a frozen weight in every call, and oneDNN then
rearranges it. For a few hundred rows, the two take almost as long as the product.
"""

from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

from .precision import cpu_has_bf16

# Each layer's weight in oneDNN's layout, and what it was made from. It could not be copied or
# pickled, so the layer does not hold it.
_PACKED: WeakKeyDictionary[nn.Module, tuple[tuple[int, int], Tensor]] = WeakKeyDictionary()


class FrozenLinear(nn.Linear):
    """``Linear`` that prepares its weight once for bfloat16 on a CPU, while no gradient is kept."""

    def forward(self, x: Tensor) -> Tensor:
        is_mixed = x.is_cpu and torch.is_autocast_enabled("cpu")
        in_bf16 = is_mixed and torch.get_autocast_dtype("cpu") == torch.bfloat16
        if torch.is_grad_enabled() or not (in_bf16 and cpu_has_bf16()):
            return super().forward(x)
        source = self.weight.data_ptr(), self.weight._version
        if self not in _PACKED or _PACKED[self][0] != source:
            _PACKED[self] = source, torch.ops.mkldnn._reorder_linear_weight(self.weight.bfloat16())
        bias = None if self.bias is None else self.bias.bfloat16()
        weight = _PACKED[self][1]
        return torch.ops.mkldnn._linear_pointwise(x.bfloat16(), weight, bias, "none", [], "")

    @classmethod
    def can_replace(cls, layer: nn.Module) -> bool:
        # A tensor that was made in inference mode does not count its changes.
        is_plain = type(layer) is nn.Linear
        return is_plain and not any(p.requires_grad or p.is_inference() for p in layer.parameters())
