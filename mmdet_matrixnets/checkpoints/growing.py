"""Give a matrix model the weights of one of MMDetection's own detectors."""

import re

import torch
from torch import Tensor

from ..matrix import MatrixLayout

_TOWER = r"(bbox_head\.(?:cls|reg)_convs)\.(\d+)\."
# A cell is centred on every second cell of the layer before it, and covers half of each neighbour.
_AVERAGE = (0.25, 0.5, 0.25)


def grow_weights(
    stock: dict[str, Tensor], needed: dict[str, Tensor], layout: MatrixLayout
) -> dict[str, Tensor]:
    """Return the stock weights under a matrix model's keys, with a start for the new layers.

    A new layer is the average, along one axis, of the layer before it. It has the norms and the
    scale of the pyramid's level that it comes from, so the head sees features that it knows.

    Args:
        needed: The matrix model's own weights. What the stock model lacks of them is left out.
    """
    levels = [min(layer) - 1 for layer in layout.layers]
    # The keys that match nothing stay, so that a deeper model is still refused.
    grown = {key: value for key, value in stock.items() if key not in needed}
    for key, fresh in needed.items():
        if found := [stock[name] for name in _stock_names(key, levels) if name in stock]:
            grown[key] = found[0]
        elif re.fullmatch(r"neck\.(wide|tall)_conv\.conv\.weight", key):
            grown[key] = _averaging(fresh, is_wide="wide" in key)
        elif re.fullmatch(rf"(neck\.(wide|tall)_conv\.|{_TOWER})conv\.bias", key):
            grown[key] = torch.zeros_like(fresh)  # MMDetection has no bias before a norm.
        elif key.endswith(".fade.share"):
            grown[key] = torch.zeros_like(fresh)
        elif key.endswith(".integral.project"):
            grown[key] = fresh
    return grown


def _stock_names(key: str, levels: list[int]) -> list[str]:
    """Return the keys that a tensor may have in a stock model. RTMDet has a tower per level."""
    if match := re.fullmatch(rf"{_TOWER}norms\.(\d+)\.(.+)", key):
        tower, depth, layer, name = match.groups()
        blocks = f"{tower}.{depth}", f"{tower}.{levels[int(layer)]}.{depth}"
        return [f"{block}.{norm}.{name}" for block in blocks for norm in ("gn", "bn")]
    if match := re.fullmatch(rf"{_TOWER}(conv\..+)", key):
        return [key, f"{match[1]}.0.{match[2]}.{match[3]}"]
    if match := re.fullmatch(r"bbox_head\.scales\.(\d+)\.scale", key):
        return [f"bbox_head.scales.{levels[int(match[1])]}.scale"]
    return [key.replace("neck.pyramid.", "neck.", 1)]


def _averaging(like: Tensor, is_wide: bool) -> Tensor:
    kernel = like.new_zeros(3, 3)
    kernel[1] = like.new_tensor(_AVERAGE)
    return torch.eye(len(like)).to(like)[..., None, None] * (kernel if is_wide else kernel.T)
