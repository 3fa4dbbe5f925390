"""Output towers, computed everywhere or only where they are read."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmdet.utils import OptConfigType
from torch import Tensor, nn

from .cell_grid import CellGrid, flatten_cells
from .shared_conv import SharedConv

# Gathering makes a windowed cell dearer than a dense one. Above this share of cells, dense wins.
_MAX_WINDOWED_SHARE = 0.5


class Tower(nn.Module):
    """``depth`` hidden 3 x 3 convolutions and a linear 3 x 3 output, shared by all layers."""

    def __init__(
        self,
        in_channels: int,
        channels: int,
        out_channels: int,
        depth: int,
        num_layers: int,
        norm_cfg: OptConfigType = None,
        act_cfg: OptConfigType = None,
    ) -> None:
        super().__init__()
        widths = [in_channels] + [channels] * depth
        self.hidden = nn.ModuleList(
            SharedConv(width, channels, num_layers, norm_cfg=norm_cfg, act_cfg=act_cfg)
            for width in widths[:-1]
        )
        self.output = SharedConv(widths[-1], out_channels, num_layers)

    @property
    def convs(self) -> list[SharedConv]:
        return [conv for conv in (*self.hidden, self.output) if isinstance(conv, SharedConv)]

    def forward(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """Return one (B, out_channels, H, W) map for each input map."""
        outputs = []
        for layer, x in enumerate(maps):
            for conv in self.convs:
                x = conv(x, layer)
            outputs.append(x)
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
        taps: (counts[0], 9) inputs of those cells, as ``SharedConv.forward_rows`` takes them.
        wanted: The row of each wanted cell in the last output.
    """

    def __init__(self, grid: CellGrid, batch_size: int, cells: Tensor, depth: int) -> None:
        reached = cells.new_zeros(batch_size * grid.size, dtype=torch.bool)
        reached = reached.index_fill(0, cells, True).view(batch_size, grid.size)
        rings = [reached]
        for _ in range(depth):
            rings.append(F.pad(rings[-1], (0, 1))[:, grid.neighbours].any(-1))
        needed = torch.stack(rings[::-1]).flatten(1)
        num_inputs, *self.counts = needed.sum(1).tolist()
        order = needed.sum(0).argsort(descending=True, stable=True)
        row = torch.empty_like(order).scatter_(0, order, torch.arange(len(order)).to(order))
        first = order[: self.counts[0]]
        tap = F.pad(row.view(batch_size, grid.size) + 1, (0, 1))
        self.inputs = order[:num_inputs]
        self.taps = tap[first[:, None] // grid.size, grid.neighbours[first % grid.size]]
        self.wanted = row[cells]

    def run(self, tower: Tower, rows: Tensor) -> Tensor:
        """Return the tower's output at the wanted cells, given the rows of ``inputs``."""
        for conv, count in zip(tower.convs, self.counts, strict=True):
            rows = conv.forward_rows(rows, self.taps[:count])
        return rows[self.wanted]


def read_towers(
    towers: Sequence[Tower], maps: Sequence[Tensor], grid: CellGrid, cells: Tensor
) -> list[Tensor]:
    """Return each tower's (N, out_channels) output at N cells, by the cheaper exact route.

    The towers must be equally deep. Cells may repeat. With no cells the outputs are empty, and
    every parameter still gets a (zero) gradient.
    """
    if all(conv.is_local for tower in towers for conv in tower.convs):
        batch_size, depth = len(maps[0]), len(towers[0].convs)
        windows = Windows(grid, batch_size, cells, depth)
        if sum(windows.counts) <= _MAX_WINDOWED_SHARE * depth * batch_size * grid.size:
            rows = flatten_cells(maps).index_select(0, windows.inputs)
            return [windows.run(tower, rows) for tower in towers]
    return [flatten_cells(tower(maps))[cells] for tower in towers]
