"""The neck that grows a matrix of layers from a pyramid."""

from collections.abc import Sequence

from mmdet.registry import MODELS
from mmdet.utils import ConfigType, OptConfigType, OptMultiConfig
from mmengine.model import BaseModule
from torch import Tensor

from ...matrix import MatrixLayout
from ..layers import SharedConv


@MODELS.register_module()
class MatrixNeck(BaseModule):
    """Take a pyramid as the diagonal, and downsample it along one axis at a time.

    One 3 x 3 convolution of stride (1, 2) makes every layer right of the diagonal from its left
    neighbour, and one of stride (2, 1) every layer below it from the one above.

    Args:
        layout: The layers to output. The detector passes its own.
        channels: Channels of every level of the pyramid, and of every output.
        pyramid: Any neck whose outputs start at the layout's base stride and halve from there,
            such as ``FPN`` or ``PAFPN``. Without one, the inputs must be such a pyramid.
        norm_cfg: The norm after each off-diagonal convolution.
        act_cfg: The activation after that.
    """

    def __init__(
        self,
        layout: MatrixLayout | ConfigType,
        channels: int = 256,
        pyramid: OptConfigType = None,
        norm_cfg: OptConfigType = None,
        act_cfg: OptConfigType = None,
        init_cfg: OptMultiConfig = None,
    ) -> None:
        super().__init__(init_cfg)
        self.layout = MatrixLayout.build(layout)
        self.pyramid = MODELS.build(pyramid) if pyramid else None
        layers = self.layout.layers
        self._wide, self._tall = self.layout.wide_chain, self.layout.tall_chain
        self._levels = {min(layer) for layer in layers}

        def conv(stride: tuple[int, int], count: int) -> SharedConv | None:
            if not count:
                return None
            return SharedConv(channels, channels, count, stride, norm_cfg, act_cfg)

        self.wide_conv = conv((1, 2), len(self._wide))
        self.tall_conv = conv((2, 1), len(self._tall))

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Return one (B, channels, H, W) map per layer, in the layout's order."""
        diagonal = self.pyramid(inputs) if self.pyramid else inputs
        if len(diagonal) < max(self._levels):
            raise ValueError(
                f"the layout needs a pyramid of {max(self._levels)} levels, got {len(diagonal)}"
            )
        maps = {(level, level): x for level, x in enumerate(diagonal, 1)}
        for conv, layers, (up, left) in (
            (self.wide_conv, self._wide, (0, 1)),
            (self.tall_conv, self._tall, (1, 0)),
        ):
            if conv is not None:
                for index, (row, column) in enumerate(layers):
                    maps[row, column] = conv(maps[row - up, column - left], index)
        outputs = [maps[layer] for layer in self.layout.layers]
        unused = [x for level, x in enumerate(diagonal, 1) if level not in self._levels]
        if unused and self.training:
            # Distributed training waits for a gradient on every parameter; this sum is zero.
            outputs[-1] = outputs[-1] + sum(x[:0].sum() for x in unused)
        return tuple(outputs)
