"""Output towers, computed everywhere or only where they are read."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

import torch
import torch.nn.functional as F
from mmdet.utils import OptConfigType
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ...compat.matmul import matmul
from .cell_grid import CellGrid, flatten_cells
from .packed_norm import group_norm_by_layer
from .packing import packing_of
from .shared_conv import SharedConv
from .winograd import convolve_tiles, cover, suits_tiles

# Gathering makes a windowed cell dearer than a dense one. Above these shares of cells, dense wins.
_MAX_WINDOWED_SHARE = 0.6
_MAX_WINDOWED_SHARE_OF_TILED = 0.35
# A plain convolution does the work of Winograd's on about this share of the cells.
_MAX_HELD_SHARE_OF_TILED = 0.5
# Above this, the gaps between packed layers cost a CPU more than the saved calls.
_MAX_PACKED_CPU_CELLS = 12_000


class Tower(nn.Module):
    """Hidden ``SharedConv``s and a linear 3 x 3 output, shared by all layers of a matrix."""

    def __init__(self, hidden: nn.ModuleList, output: nn.Conv2d) -> None:
        super().__init__()
        self.hidden = hidden
        self.output = output

    @classmethod
    def build(
        cls,
        in_channels: int,
        channels: int,
        out_channels: int,
        depth: int,
        num_layers: int,
        norm_cfg: OptConfigType = None,
        act_cfg: OptConfigType = None,
    ) -> Self:
        """Make a tower of ``depth`` hidden convolutions. The activation defaults to ReLU."""
        act_cfg = act_cfg or {"type": "ReLU", "inplace": True}
        widths = [in_channels] + [channels] * depth
        hidden = nn.ModuleList(
            SharedConv(width, channels, num_layers, norm_cfg=norm_cfg, act_cfg=act_cfg)
            for width in widths[:-1]
        )
        return cls(hidden, nn.Conv2d(widths[-1], out_channels, 3, padding=1))

    @property
    def convs(self) -> list[SharedConv]:
        return [conv for conv in self.hidden if isinstance(conv, SharedConv)]

    @property
    def is_local(self) -> bool:
        """Whether each step depends on the nine cells around a cell, and on nothing else."""
        return all(conv.is_local for conv in self.convs)

    @property
    def has_group_norm(self) -> bool:
        return all(type(conv.norms[0]) is nn.GroupNorm for conv in self.convs)

    def everywhere(self, maps: Sequence[Tensor], grid: CellGrid) -> list[Tensor]:
        """Return what ``forward`` does, by the fastest route."""
        if suits_tiles(self.output, maps[0]):
            return self.tiled(maps, grid)
        return self.packed(maps, grid) if self.suits_packing(maps, grid) else self(maps)

    def suits_packing(self, maps: Sequence[Tensor], grid: CellGrid) -> bool:
        """Whether ``packed`` is exact and saves time. A CPU's own GroupNorm outweighs the calls."""
        if maps[0].is_cpu:
            return self.is_local and len(maps[0]) * grid.size <= _MAX_PACKED_CPU_CELLS
        return self.is_local or self.has_group_norm

    def tiled(self, maps: Sequence[Tensor], grid: CellGrid) -> list[Tensor]:
        """Compute the tower by Winograd's convolution, on the CPU."""
        rows, tiles = flatten_cells(maps), cover(grid, len(maps[0]))
        for block in self.convs:
            rows = convolve_tiles(block.conv, rows, tiles)
            if block.is_local:
                rows = block.activate(rows, layer=0)
            else:
                rows = flatten_cells(
                    [block.activate(x, i) for i, x in enumerate(grid.unflatten(rows))]
                )
        return grid.unflatten(convolve_tiles(self.output, rows, tiles))

    def packed(self, maps: Sequence[Tensor], grid: CellGrid) -> list[Tensor]:
        """Compute the tower on all layers at once, with one launch for each convolution."""
        packing = packing_of(grid)
        x = packing.pack(flatten_cells(maps))
        for block in self.convs:
            if isinstance(norm := block.norms[0], nn.GroupNorm):
                x = block.activation(group_norm_by_layer(norm, block.conv(x), packing))
            else:
                x = block(x, layer=0)
            x = torch.where(packing.gaps, 0, x).contiguous(memory_format=torch.channels_last)
        return grid.unflatten(packing.unpack(self.output(x)))

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """Return one (B, out_channels, H, W) map for each input map, by plain convolutions."""
        outputs = []
        for layer, x in enumerate(maps):
            for conv in self.hidden:
                x = conv(x, layer)
            outputs.append(self.output(x))
        return outputs


class Windows:
    """The cells on which ``depth`` stacked 3 x 3 convolutions depend, to give the wanted ones.

    Each convolution is needed on a ring of cells less than the one before it. Sorting the cells
    from the inner ring outwards makes each set a prefix of the previous one, so a single table of
    taps serves every depth. Overlapping windows share their cells, and a tap beyond the border of
    a map reads zero at every depth, as padding does.

    Attributes:
        inputs: The input cells that are needed.
        counts: How many cells each convolution outputs.
        taps: (counts[0], 9) the inputs of each such cell, as 1 + their row; 0 stands for padding.
        wanted: The row of each wanted cell in the last output.
    """

    def __init__(self, grid: CellGrid, batch_size: int, cells: Tensor, depth: int) -> None:
        reached = cells.new_zeros(batch_size * grid.size, dtype=torch.bool)
        rings = [reached.index_fill(0, cells, True).view(batch_size, grid.size)]
        for _ in range(depth):
            rings.append(F.pad(rings[-1], (0, 1))[:, grid.neighbours].any(-1))
        needed = torch.stack(rings[::-1]).flatten(1)
        num_inputs, *self.counts = needed.sum(1).tolist()
        order = needed.sum(0).argsort(descending=True, stable=True)
        row = torch.empty_like(order).scatter_(
            0, order, torch.arange(len(order), device=order.device)
        )
        first = order[: self.counts[0]]
        tap = F.pad(row.view(batch_size, grid.size) + 1, (0, 1))
        self.inputs = order[:num_inputs]
        self.taps = tap[first[:, None] // grid.size, grid.neighbours[first % grid.size]]
        self.wanted = row[cells]

    def run(self, tower: Tower, rows: Tensor) -> Tensor:
        """Return a local tower's output at the wanted cells, given the rows of ``inputs``."""
        # The patches are nine times the rows, so the gradient gathers them again.
        convolve: Callable = _convolve
        if torch.is_grad_enabled():
            convolve = partial(checkpoint, convolve, use_reentrant=False, preserve_rng_state=False)
        for block, count in zip(tower.convs, self.counts[:-1], strict=True):
            rows = block.activate(convolve(block.conv, rows, self.taps[:count]), layer=0)
        return convolve(tower.output, rows, self.taps[: self.counts[-1]])[self.wanted]


class HoldingMaps:
    """The maps, each of one layer and one image, that hold the wanted cells.

    GroupNorm ties a cell to its whole map, but to no other map. The output convolution has no norm,
    and so runs at the wanted cells alone.

    Attributes:
        is_read: (L, B) which maps those are.
        size: How many cells they have.
        taps: (N, 9) as in :class:`Windows`, with those maps' cells as rows, layer by layer.
    """

    def __init__(self, grid: CellGrid, batch_size: int, cells: Tensor) -> None:
        image, cell = cells // grid.size, cells % grid.size
        layer = grid.layer[cell]
        self.is_read = cells.new_zeros(len(grid.shapes), batch_size, dtype=torch.bool)
        self.is_read[layer, image] = True
        self.is_read[-1, 0] |= not len(cells)  # Every parameter needs a gradient.
        areas = (self.is_read * grid.extents.prod(1, keepdim=True)).flatten()
        starts = (areas.cumsum(0) - areas).view_as(self.is_read)[layer, image]
        shift = 1 + starts - grid.number(0, layer, cells.new_zeros(2))
        around = grid.neighbours[cell]
        self.size = int(areas.sum())
        self.taps = (around + shift[:, None]).where(around < grid.size, 0)

    def run(self, tower: Tower, maps: Sequence[Tensor]) -> Tensor:
        """Return the tower's output at the wanted cells."""
        parts, counts = [], self.is_read.sum(1).tolist()
        for x, images, count in zip(maps, self.is_read, counts, strict=True):
            if count:
                x = x if count == len(x) else x[images]
                for conv in tower.convs:
                    x = conv(x, layer=0)
                parts.append(x.movedim(1, -1).flatten(0, 2))
        return _convolve(tower.output, torch.cat(parts), self.taps)


def _convolve(conv: nn.Conv2d, rows: Tensor, taps: Tensor) -> Tensor:
    """Apply a 3 x 3 convolution to (N, 9) taps, each 1 + a row, or 0 for padding."""
    weight = conv.weight.permute(0, 2, 3, 1).flatten(1)
    patches = F.pad(rows, (0, 0, 1, 0)).index_select(0, taps.flatten())
    return matmul(patches.view(len(taps), weight.shape[1]), weight.T).add_(
        conv.get_parameter("bias")
    )


def read_towers(
    towers: Sequence[Tower], maps: Sequence[Tensor], grid: CellGrid, cells: Tensor
) -> list[Tensor]:
    """Return each tower's (N, out_channels) fp32 output at N cells, by the cheaper exact route.

    The towers must be equally deep. Cells may repeat. With no cells the outputs are empty, and
    every parameter still gets a (zero) gradient.
    """
    batch_size, tiled = len(maps[0]), suits_tiles(towers[0].output, maps[0])
    share, size = (
        _MAX_WINDOWED_SHARE_OF_TILED if tiled else _MAX_WINDOWED_SHARE,
        batch_size * grid.size,
    )
    if all(tower.is_local for tower in towers):
        depth = len(towers[0].hidden) + 1
        windows = Windows(grid, batch_size, cells, depth)
        if sum(windows.counts) <= share * depth * size:
            rows = flatten_cells(maps).index_select(0, windows.inputs)
            return [windows.run(tower, rows).float() for tower in towers]
    elif maps[0].is_cpu and all(tower.has_group_norm for tower in towers):
        holding = HoldingMaps(grid, batch_size, cells)
        most = _MAX_HELD_SHARE_OF_TILED if tiled else 1
        if len(cells) <= share * size and holding.size <= most * size:
            return [holding.run(tower, maps).float() for tower in towers]
    return read_maps([tower.everywhere(maps, grid) for tower in towers], cells)


def read_maps(outputs: Sequence[Sequence[Tensor]], cells: Tensor) -> list[Tensor]:
    """Return what :func:`read_towers` does, from the towers' dense outputs."""
    return [flatten_cells(maps)[cells].float() for maps in outputs]
