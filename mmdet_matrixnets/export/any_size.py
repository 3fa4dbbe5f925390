"""The steps of a detector that depend on the input's size, for a graph that does not know it."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..compat.recast import recast
from ..models.backbones.frozen_vit import WindowedViT
from ..models.dense_heads import XAlignedHead
from ..models.dense_heads.candidate_head import Maps
from ..models.dense_heads.keypoint_head import KeypointHead
from ..models.layers import CellGrid
from ..models.task_modules.candidates import Candidates
from .fixed_sieve import FixedSieve
from .onnx_ops import at_least_one
from .tracing import Body, loop, top_k


def takes_any_size(model: Any) -> bool:
    """Corners and centres are decoded with tables of a fixed size. Other cells need none."""
    return not isinstance(getattr(model, "bbox_head", None), KeypointHead)


def prefers_any_size(model: Any) -> bool:
    return isinstance(getattr(model, "bbox_head", None), XAlignedHead)


def free_the_size(model: nn.Module) -> None:
    """Move the loops over a picture's parts from Python into the graph, in place."""
    for module in model.modules():
        if type(module) is WindowedViT:
            recast(module, _WindowsInALoop)


class FreeSieve(FixedSieve):
    """The sieve for maps whose size the graph computes."""

    def grid_of(self, maps: Maps, strides: Sequence[tuple[int, int]]) -> CellGrid:
        return _TracedGrid([torch._shape_as_tensor(x)[2:] for x in maps], strides)

    def largest(self, entries: Tensor, limit: Any, sorted: bool = True) -> Any:
        count = torch._shape_as_tensor(entries)[1].minimum(torch.tensor(0) + limit)
        return top_k(entries, count, sorted=sorted, most=int(limit))


class _LoneSieve(FreeSieve):
    """A single picture needs no equal rows, so no box is computed for a rejected peak."""

    def sift(self, scores: Tensor, *fields: Tensor) -> tuple[Tensor, ...]:
        rows = at_least_one(scores > -torch.inf)
        return tuple(field[rows] for field in fields)


FREE_SIEVE = FreeSieve()


def aligned_candidates(head: XAlignedHead, maps: Maps) -> Candidates:
    """Decode as the head does, with one product for the scores of all layers."""
    batch, channels = map(int, maps[0].shape[:2])
    # A runtime keeps maps in a layout of its own, and would convert one just to tell its shape.
    layers = [x.permute(0, 2, 3, 1) for x in head.features(maps)]
    grid = _TracedGrid([torch._shape_as_tensor(x)[1:3] for x in layers], head.layout.strides)
    if batch == 1:
        grid.sieve = _LoneSieve()
    features = torch.cat([x.reshape(batch, -1, channels) for x in layers], 1).view(-1, channels)
    logits = F.linear(features, head.classifier.weight.flatten(1), head.classifier.bias)
    return head._decode(logits, features, grid)


class _TracedGrid(CellGrid):
    """What decoding reads of a grid, computed by the graph from each layer's height and width."""

    def __init__(self, shapes: Sequence[Tensor], strides: Sequence[tuple[int, int]]) -> None:
        rows, columns = torch.stack(list(shapes)).unbind(1)
        areas = rows * columns
        ends = areas.cumsum(0)
        self.sieve = FREE_SIEVE
        self.size = ends[-1]  # type: ignore[assignment]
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
        # The body ends the loop, as OpenVINO 2026 runs no round if their number is computed.
        tokens = loop(body, torch.tensor(2**31 - 1), torch.zeros(1), windows)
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
        return number + 1 < windows.shape[0], state + 1, self.vit._window(windows[number])
