"""From the bytes of a picture to a network's input, as a model's preprocessor would do it."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .tracing import Replacing


def normalized(preprocessor: Any, x: Tensor) -> Tensor:
    """Normalise (B, 3, H, W) pixels in BGR order."""
    order, mean, std = _statistics(preprocessor)
    return ((x - mean[:, None, None]) / std[:, None, None])[:, order]


def padded_input(preprocessor: Any, x: Tensor) -> tuple[Tensor, Replacing]:
    """Normalise and pad (B, H, W, 3) pixels of any size, in as few passes as may be.

    Returns:
        The (B, 3, H, W) input, and a block within which a convolution of it scales and reorders its
        own weights instead. Unless something else reads the input, the graph lacks those steps.
    """
    order, mean, std = _statistics(preprocessor)
    batch, (height, width), multiple = len(x), x.shape[1:3], preprocessor.pad_size_divisor
    below, right = (multiple - 1 - (side - 1) % multiple for side in (height, width))
    if preprocessor.pad_value:
        x = normalized(preprocessor, x.permute(0, 3, 1, 2))
        return F.pad(x, (0, right, 0, below), value=preprocessor.pad_value), Replacing({})
    # Runtimes are slow along an axis of three, so a row of pixels is one axis.
    rows = F.pad(x.reshape(batch, height, -1) - mean.repeat(width), (0, 3 * right, 0, below))
    centered = rows.view(batch, height + below, -1, 3).permute(0, 3, 1, 2)
    result = (centered / std[:, None, None])[:, order].contiguous(memory_format=torch.channels_last)

    def convolve(x: Tensor, weight: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if x is result and weight.shape[1] == 3:
            x, weight = centered, weight.index_select(1, torch.tensor(order)) / std[:, None, None]
        return F.conv2d(x, weight, *args, **kwargs)

    return result, Replacing({F.conv2d: convolve})


def padded_area(preprocessor: Any, size: Tensor) -> Tensor:
    """Return the area of that input, without a reference that would keep it in the graph."""
    multiple = preprocessor.pad_size_divisor
    height, width = (size + multiple - 1) // multiple * multiple
    return height * width


def _statistics(preprocessor: Any) -> tuple[list[int], Tensor, Tensor]:
    """Return the order in which the model takes B, G and R, and the mean and deviation of those."""
    order = [2, 1, 0] if preprocessor._channel_conversion else [0, 1, 2]
    if not preprocessor._enable_normalize:
        return order, torch.zeros(3), torch.ones(3)
    mean, std = (x.expand(3, 1, 1)[order, 0, 0] for x in (preprocessor.mean, preprocessor.std))
    # As lists, they become constants of the graph.
    return order, torch.tensor(mean.tolist()), torch.tensor(std.tolist())
