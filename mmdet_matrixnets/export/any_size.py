"""The steps of x-Aligned that depend on the input's size, for a graph that does not know it."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..compat.recast import recast
from ..models.backbones.frozen_vit import WindowedViT
from ..models.dense_heads import XAlignedHead
from ..models.dense_heads.candidate_head import Maps
from ..models.layers import CellGrid
from ..models.task_modules.candidates import Candidates
from .fixed_sieve import FIXED_SIEVE
from .tracing import Body, loop


def takes_any_size(model: Any) -> bool:
    return isinstance(getattr(model, "bbox_head", None), XAlignedHead)


def free_the_size(model: nn.Module) -> None:
    """Move the loops over a picture's parts from Python into the graph, in place."""
    for module in model.modules():
        if type(module) is WindowedViT:
            recast(module, _WindowsInALoop)


def aligned_candidates(head: XAlignedHead, maps: Maps) -> Candidates:
    """Decode maps of any size. Cells without a score are added, so that top-k has enough."""
    spare = head.decoding["nms_pre"] + 1
    batch, channels = map(int, maps[0].shape[:2])
    layers = [x.permute(0, 2, 3, 1) for x in head.features(maps)]
    parts = [x.reshape(batch, -1, channels) for x in layers]
    features = torch.cat([*parts, torch.zeros(batch, spare, channels)], 1).view(-1, channels)
    logits = F.linear(features, head.classifier.weight.flatten(1), head.classifier.bias)
    logits = logits.view(batch, -1, head.num_classes)[:, :-spare]
    logits = F.pad(logits, (0, 0, 0, spare), value=-torch.inf)
    grid = _TracedGrid(layers, head.layout.strides, spare)
    return head._decode(logits.flatten(0, 1), features, grid)


class _TracedGrid(CellGrid):
    """What decoding reads of a grid, computed from (B, H, W, C) maps. The last has spare cells."""

    def __init__(self, maps: Maps, strides: Sequence[tuple[int, int]], spare: int) -> None:
        shapes = torch.stack([torch._shape_as_tensor(x) for x in maps])
        areas, columns = shapes[:, 1] * shapes[:, 2], shapes[:, 2]
        ends = areas.cumsum(0)
        self.sieve = FIXED_SIEVE
        self.size = ends[-1] + spare  # type: ignore[assignment]
        self.scales = torch.tensor(strides, dtype=torch.float32).flip(-1)
        self.layer: Any = _Computed(lambda cells: (cells[..., None] >= ends[:-1]).sum(-1))

        def point(cells: Tensor) -> Tensor:
            layer = self.layer[cells]
            place, width = cells - (ends - areas)[layer], columns[layer]
            return torch.stack([place % width, place // width], -1)

        self.point: Any = _Computed(point)


class _Computed:
    """A table whose entries are computed only where they are read."""

    def __init__(self, entries: Any) -> None:
        self.entries = entries

    def __getitem__(self, index: Tensor) -> Tensor:
        return self.entries(index)


class _WindowsInALoop(WindowedViT):
    def forward(self, x: Tensor) -> Tensor:
        size = torch._shape_as_tensor(x)[2:]
        counts = (size + self.window - 1) // self.window
        # Each round returns a window of one size, so the last of a row and a column are padded.
        sides = size.clamp(max=self.window)
        (down, across), (height, width), (below, right) = counts, sides, counts * sides - size
        batch: Any = len(x)
        windows = F.pad(x, (0, right, 0, below)).view(batch, 3, down, height, across, width)
        windows = windows.permute(2, 4, 0, 1, 3, 5).reshape(-1, batch, 3, height, width)
        body = Body(_Window(self), [[], [0, 3, 4]])
        tokens = loop(body, down * across, torch.zeros(1), windows)
        channels = len(self.blocks) * self.body.embed_dim
        tokens = tokens.view(down, across, batch, height // 16, width // 16, channels)
        tokens = tokens.permute(2, 5, 0, 3, 1, 4).reshape(batch, channels, down * height // 16, -1)
        return tokens[:, :, : size[0] // 16, : size[1] // 16]


class _Window(nn.Module):
    def __init__(self, vit: WindowedViT) -> None:
        super().__init__()
        self.vit = vit

    def forward(
        self, number: Tensor, goes_on: Tensor, state: Tensor, windows: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        return number >= 0, state + 1, self.vit._window(windows[number])
