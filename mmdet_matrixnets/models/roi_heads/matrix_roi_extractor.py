"""Pool each RoI from the layer that has its shape."""

from collections.abc import Sequence

import torch
from mmdet.registry import MODELS
from mmdet.utils import ConfigType
from mmengine.model import BaseModule
from torch import Tensor

from ...matrix import MatrixLayout
from ...ops import matrix_roi_align
from ..layers import FadeIn


@MODELS.register_module()
class MatrixRoIExtractor(BaseModule):
    """RoIAlign from a matrix, in one call for all layers.

    An RoI's row is ``floor(log2(height / finest_scale))`` and its column the same of its width,
    counted from 0 and clamped to ``num_levels``. Where that layer is absent, it takes the nearest
    in log size. On the diagonal alone, this is FPN's rule.

    Args:
        layout: The layers that the neck outputs. The detector passes its own.
        output_size: The bins, as (height, width) or one number for both.
        sampling_ratio: Samples per bin along each axis, or 0 for about one per cell.
        finest_scale: The side, in pixels, at which the first row and column begin.
        num_levels: How many rows and columns to pool from; 4 gives strides 4 to 32.
        fade_in: The steps of training over which RoIs leave the diagonal, the longest ones first.
    """

    middles: Tensor

    def __init__(
        self,
        layout: MatrixLayout | ConfigType,
        output_size: int | Sequence[int] = 7,
        sampling_ratio: int = 0,
        finest_scale: float = 56,
        num_levels: int = 4,
        fade_in: int = 0,
    ) -> None:
        super().__init__()
        self.layout = MatrixLayout.build(layout)
        height, width = (output_size,) * 2 if isinstance(output_size, int) else output_size
        self.output_size = (height, width)
        self.sampling_ratio = sampling_ratio
        self.finest_scale = finest_scale
        self.fade = FadeIn(self.layout, fade_in) if fade_in else None
        self._pooled = [i for i, layer in enumerate(self.layout.layers) if max(layer) <= num_levels]
        if not self._pooled:
            raise ValueError(f"the layout has no layer within its first {num_levels} levels")
        middles = torch.tensor([self.layout.layers[i] for i in self._pooled]) - 0.5
        self.register_buffer("middles", middles, persistent=False)

    @property
    def num_inputs(self) -> int:
        return len(self.layout)

    def forward(self, feats: Sequence[Tensor], rois: Tensor) -> Tensor:
        """Return (R, C, height, width) features for (R, 5) RoIs: an image's index, then xyxy."""
        sizes = (rois[:, 3:] - rois[:, 1:3]).flip(-1).double()
        # As in FPN, the epsilon puts a size that is exactly on a boundary into the coarser layer.
        level = torch.log2(sizes.clamp(min=0) / self.finest_scale + 1e-6)
        if self.fade:
            square = level.mean(1, keepdim=True)
            level = square + self.fade.share * (level - square)
            self.fade.advance()
        return matrix_roi_align(
            [feats[i] for i in self._pooled],
            rois,
            (level[:, None] - self.middles).square().sum(-1).argmin(1),
            [self.layout.strides[i] for i in self._pooled],
            self.output_size,
            self.sampling_ratio,
            validate_indices=False,
        )
