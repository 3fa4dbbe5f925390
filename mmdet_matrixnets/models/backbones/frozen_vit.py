"""A frozen vision transformer, such as DINOv2, as a backbone."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.utils import ConfigType, OptConfigType
from mmengine.model import BaseModule
from torch import Tensor, nn

from .timm_backbone import TimmNetwork

_PATCH = 16


@MODELS.register_module()
class FrozenViTBackbone(BaseModule):
    """Maps of strides 8, 16 and 32 from a transformer's tokens, and a small CNN for the detail.

    The transformer sees the image in square windows. It therefore behaves on an image of any size
    as it did on the training crops, and its time grows with the pixels and not with their square.

    Args:
        name: One of timm's plain transformers. Its patches are resampled to 16 pixels.
        detail: A backbone whose only map has stride 8. It is trained.
        blocks: Those whose outputs are joined, counted from 0.
        window: The side of a window, in pixels.
        spread_channels: How many channels the tokens add to the map of stride 8.
        init_cfg: Where the transformer's weights come from.
    """

    def __init__(
        self,
        name: str,
        detail: ConfigType,
        blocks: Sequence[int] = (2, 5, 8, 11),
        window: int = 256,
        spread_channels: int = 64,
        init_cfg: OptConfigType = None,
    ) -> None:
        super().__init__()
        self.blocks = tuple(blocks)
        self.window = window
        sizes = {"img_size": window, "patch_size": _PATCH, "dynamic_img_size": False}
        self.vit = TimmNetwork(name, init_cfg, num_classes=0, **sizes)
        self.vit.requires_grad_(False)
        self.detail = MODELS.build(detail)
        self.spread = nn.Conv2d(len(blocks) * self.vit.body.embed_dim, 4 * spread_channels, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        with torch.no_grad():
            tokens = self._tokens(x)
        (detail,) = self.detail(x)
        spread = F.pixel_shuffle(self.spread(tokens), 2)
        return torch.cat([detail, spread], 1), tokens, F.avg_pool2d(tokens, 2)

    def _tokens(self, x: Tensor) -> Tensor:
        """Return the (B, C, H / 16, W / 16) normed outputs of the chosen blocks."""
        (height, width), side, vit = x.shape[2:], self.window, self.vit.body
        x = F.pad(x, (0, -width % side, 0, -height % side))
        rows, columns, cells = x.shape[2] // side, x.shape[3] // side, side // _PATCH
        projection = vit.patch_embed.proj
        x = F.conv2d(x, projection.weight, projection.bias, _PATCH).permute(0, 2, 3, 1)
        x = x.reshape(-1, cells, columns, cells, vit.embed_dim).transpose(1, 2)
        x = vit.norm_pre(vit._pos_embed(x.reshape(-1, cells * cells, vit.embed_dim)))
        outputs = []
        for index, block in enumerate(vit.blocks[: max(self.blocks) + 1]):
            block.attn.fused_attn = not x.is_cpu  # PyTorch's fused kernel is the slower one there.
            x = block(x)
            if index in self.blocks:
                outputs.append(vit.norm(x[:, vit.num_prefix_tokens :]))
        x = torch.cat(outputs, -1)
        x = x.reshape(-1, columns, cells, cells, x.shape[-1]).transpose(1, 2)
        x = x.reshape(-1, rows * cells, columns * cells, x.shape[-1])
        return x[:, : height // _PATCH, : width // _PATCH].permute(0, 3, 1, 2)
