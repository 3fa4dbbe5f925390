"""A frozen vision transformer, such as DINOv2, as a backbone."""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.registry import MODELS
from mmdet.utils import ConfigType, OptConfigType
from mmengine.model import BaseModule
from torch import Tensor, nn

from ...caching import BoundedCache
from ...compat.frozen_linear import FrozenLinear
from ...compat.recast import recast_all
from ...errors import InputError
from .timm_backbone import TimmNetwork

_PATCH = 16
_UNSEEN = -1e4


@MODELS.register_module()
class FrozenViTBackbone(BaseModule):
    """Maps of strides 8, 16 and 32 from a transformer's tokens, and a small CNN for the detail.

    The transformer sees a large image in square windows, so that its time grows with the pixels and
    not with their square. It does not attend to padding. A training crop lies at a random place
    in its window, so that the head cannot come to rely on the tokens' positions.

    Args:
        name: One of timm's transformers with one class token and no registers. Its patches are
            resampled to 16 pixels.
        detail: A backbone whose only map has stride 8. It is trained.
        blocks: Those whose outputs are joined, counted from 0.
        window: The side of a window, in pixels.
        spread_channels: How many channels the tokens add to the map of stride 8.
        cache_mb: The most memory in which training on a CPU keeps the tokens of recent crops, at
            12 bytes a pixel for DINOv2-S. It pays only if the sampler repeats them.
        dropout: The share of the tokens' channels that training hides in each crop.
        init_cfg: Where the transformer's weights come from.
    """

    def __init__(
        self,
        name: str,
        detail: ConfigType,
        blocks: Sequence[int] = (2, 5, 8, 11),
        window: int = 640,
        spread_channels: int = 64,
        cache_mb: int = 0,
        dropout: float = 0.0,
        init_cfg: OptConfigType = None,
    ) -> None:
        super().__init__()
        self.vit = WindowedViT(name, blocks, window, init_cfg).requires_grad_(False)
        recast_all(self.vit, FrozenLinear)
        self.detail = MODELS.build(detail)
        self.spread = nn.Conv2d(len(blocks) * self.vit.body.embed_dim, 4 * spread_channels, 1)
        self.dropout = dropout
        self._cache: BoundedCache[Tensor] | None = BoundedCache(cache_mb) if cache_mb else None

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        with torch.no_grad():
            if self._cache and self.training and x.is_cpu:
                rows = [self._cached_tokens(crop, self._cache) for crop in x.split(1)]
                tokens = torch.cat(rows).to(x.dtype)
            else:
                tokens = self.vit(x)
            if self.training and self.dropout:
                tokens = F.dropout2d(tokens, self.dropout)
        (detail,) = self.detail(x)
        spread = F.pixel_shuffle(self.spread(tokens), 2)
        return torch.cat([detail, spread], 1), tokens, F.avg_pool2d(tokens, 2)

    def _cached_tokens(self, crop: Tensor, cache: BoundedCache[Tensor]) -> Tensor:
        """The pixels alone decide the result, so a resumed run with an empty cache is the same."""
        digest = hashlib.sha256(crop.permute(0, 2, 3, 1).contiguous().numpy().data).digest()

        def compute() -> Tensor:
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(int.from_bytes(digest[:7]))
                return self.vit(crop).bfloat16()

        return cache.get((crop.shape, digest), compute, lambda tokens: tokens.nbytes)


class WindowedViT(TimmNetwork):
    def __init__(
        self, name: str, blocks: Sequence[int], window: int, init_cfg: OptConfigType
    ) -> None:
        sizes = {"img_size": window, "patch_size": _PATCH, "dynamic_img_size": False}
        super().__init__(name, init_cfg, num_classes=0, **sizes)
        if getattr(self.body, "num_prefix_tokens", 0) != 1 or self.body.no_embed_class:
            raise InputError(f"{name} is not a plain transformer, as vit_small_patch14_dinov2 is")
        self.blocks = tuple(blocks)
        self.window = window

    def forward(self, x: Tensor) -> Tensor:
        """Return the (B, C, H / 16, W / 16) normed outputs of the chosen blocks."""
        strips = x.split(self.window, 2)
        rows = ([self._window(part) for part in strip.split(self.window, 3)] for strip in strips)
        return torch.cat([torch.cat(row, 2) for row in rows], 1).permute(0, 3, 1, 2)

    def _window(self, pixels: Tensor) -> Tensor:
        vit, side = self.body, self.window // _PATCH
        projection = vit.patch_embed.proj
        x = F.conv2d(pixels, projection.weight, projection.bias, _PATCH).permute(0, 2, 3, 1)
        batch, height, width, _ = x.shape
        top, left = (
            int(torch.randint(side - n + 1, ())) if self.training else 0 for n in x.shape[1:3]
        )
        own, places = vit.pos_embed[0, :1], vit.pos_embed[0, 1:].unflatten(0, (side, side))
        x = (x + places[top : top + height, left : left + width]).flatten(1, 2)
        x = torch.cat([(vit.cls_token + own).expand(batch, -1, -1), x], 1)
        # Once it is normalised, no patch of an image is exactly 0, and all padding is.
        is_padding = F.avg_pool2d(pixels.abs(), _PATCH).sum(1).flatten(1) == 0
        hidden = F.pad(is_padding * _UNSEEN, (1, 0))[:, None, None]
        outputs = []
        for index, block in enumerate(vit.blocks[: max(self.blocks) + 1]):
            x = x + block.ls1(_attend(block.attn, block.norm1(x), hidden))
            x = x + block.ls2(block.mlp(block.norm2(x)))
            if index in self.blocks:
                outputs.append(vit.norm(x[:, 1:]))
        return torch.cat(outputs, -1).unflatten(1, (height, width))


def _attend(attention: Any, x: Tensor, hidden: Tensor) -> Tensor:
    parts = attention.qkv(x).unflatten(-1, (3, attention.num_heads, -1)).permute(2, 0, 3, 1, 4)
    query, key, value = parts.unbind(0)
    hidden = hidden.to(query.dtype)
    # In bfloat16 on a CPU without AMX, PyTorch's fused kernel takes twice as long.
    if x.is_cpu and query.dtype == torch.bfloat16 and not torch.cpu._is_amx_tile_supported():
        mixed = ((query * attention.scale) @ key.mT).add_(hidden).softmax(-1) @ value
    else:
        mixed = F.scaled_dot_product_attention(query, key, value, hidden)
    return attention.proj(mixed.transpose(1, 2).flatten(2))
