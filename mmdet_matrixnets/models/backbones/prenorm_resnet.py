"""The ResNet of the published checkpoints."""

from typing import Any

from mmdet.models.backbones import ResNet
from mmdet.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class PreNormResNet(ResNet):
    """A bottleneck ResNet that outputs each stage's last ``conv3``, before its norm and residual.

    The following stage still receives the ordinary output. Nothing follows the last stage, so
    its final norm is removed. The arguments are those of MMDetection's ``ResNet``.
    """

    def __init__(self, depth: int, **kwargs: Any) -> None:
        if depth < 50 or kwargs.get("deep_stem"):
            raise ValueError("PreNormResNet needs a depth of 50 or more, and the plain stem")
        super().__init__(depth, **kwargs)
        stage = getattr(self, self.res_layers[-1])
        delattr(stage[-1], stage[-1].norm3_name)
        self._removed_norm = f"{self.res_layers[-1]}.{len(stage) - 1}.{stage[-1].norm3_name}."
        stage[-1].init_cfg = None  # It would zero the removed norm.

    @property
    def tapped(self) -> list[nn.Module]:
        """The norms whose input is an output, and which cannot be folded into their convolution."""
        return [getattr(self, name)[-1].norm3 for name in self.res_layers[:-1]]

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        x = self.maxpool(self.relu(self.norm1(self.conv1(x))))
        taps = []
        for name in self.res_layers:
            *blocks, last = getattr(self, name)
            for block in blocks:
                x = block(x)
            hidden = last.relu(last.norm1(last.conv1(x)))
            taps.append(last.conv3(last.relu(last.norm2(last.conv2(hidden)))))
            if name != self.res_layers[-1]:
                x = last.relu(last.norm3(taps[-1]) + x)
        return tuple(taps[index] for index in self.out_indices)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *args: Any) -> None:
        # ImageNet weights hold the removed norm.
        for key in [key for key in state if key.startswith(prefix + self._removed_norm)]:
            del state[key]
        super()._load_from_state_dict(state, prefix, *args)
