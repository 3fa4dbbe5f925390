"""MMDetection's ``Pad`` to a size, with which RTMDet's test pipeline ends."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..datasets.scaling import pixel_steps, step_type


class Fill(NamedTuple):
    """Grey below and to the right of a picture, up to a (height, width). The model sees it."""

    size: tuple[int, int]
    grey: int

    def extent(self, sizes: Tensor) -> Tensor:
        """Return the (B, 2) sizes of pictures with their fill."""
        return sizes.maximum(torch.tensor(self.size))

    def around(self, x: Tensor) -> Tensor:
        """Extend (B, H, W, 3) pictures."""
        below, right = (torch.tensor(self.size) - torch._shape_as_tensor(x)[1:3]).clamp(min=0)
        return F.pad(x, (0, 0, 0, right, 0, below), value=self.grey)  # type: ignore[arg-type]

    def beyond(self, x: Tensor, sizes: Tensor) -> Tensor:
        """Paint what lies beyond the pictures in a (B, H, W, 3) input."""
        rows, columns = (torch.arange(x.shape[1 + i]) < sizes[:, i, None] for i in (0, 1))
        return x.where(rows[:, :, None, None] & columns[:, None, :, None], self.grey)


def split_fill(pipeline: Sequence[dict]) -> tuple[list[dict], Fill | None]:
    """Take that step out of a pipeline, if it is the last to change the pixels."""
    for step in pixel_steps(pipeline)[1:][-1:]:
        value = step.get("pad_val", 0)
        value = value.get("img", 0) if isinstance(value, Mapping) else value
        is_plain = step_type(step) == "Pad" and step.keys() <= {"type", "size", "pad_val"}
        if is_plain and step.get("size") and np.ptp(value) == 0:
            width, height = step["size"]
            rest = [other for other in pipeline if other is not step]
            return rest, Fill((height, width), int(np.max(value)))
    return list(pipeline), None
