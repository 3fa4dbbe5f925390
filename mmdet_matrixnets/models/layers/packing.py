"""All layers side by side on one map, so that a convolution is one launch instead of 19."""

from functools import lru_cache
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .cell_grid import CellGrid


class Packing(NamedTuple):
    """Layers lie a cell apart. Zeroing the gaps after each convolution makes them its padding.

    Attributes:
        cells: (H, W) the cell of the grid at each place; M in a gap.
        places: (M,) the place of each cell, counted row by row.
        gaps: (H, W) booleans.
        members: (H, W, L) 1 where a place belongs to a layer, and otherwise 0.
    """

    cells: Tensor
    places: Tensor
    gaps: Tensor
    members: Tensor

    def pack(self, rows: Tensor) -> Tensor:
        """Turn the (B * M, C) cells of a grid into a channels-last (B, C, H, W) map."""
        padded = F.pad(rows.unflatten(0, (-1, len(self.places))), (0, 0, 0, 1))
        return (
            padded.index_select(1, self.cells.flatten())
            .unflatten(1, self.cells.shape)
            .movedim(-1, 1)
        )

    def unpack(self, x: Tensor) -> Tensor:
        """Undo :meth:`pack`."""
        return x.movedim(1, -1).flatten(1, 2).index_select(1, self.places).flatten(0, 1)


@lru_cache(maxsize=32)
@torch.inference_mode(False)  # Training may be the next to use the result.
def packing_of(grid: CellGrid) -> Packing:
    """Choose, among a few widths, the smallest map that holds every layer."""
    widest = max(width for _, width in grid.shapes)
    arrangements = (_arrange(grid, widest * quarters // 4 + 4) for quarters in range(4, 17))
    corners, height, width = min(arrangements, key=lambda each: each[1] * each[2])
    x, y = (grid.point + grid.point.new_tensor(corners)[grid.layer]).unbind(1)
    places = y * width + x
    cells = places.new_full((height * width,), grid.size)
    cells[places] = torch.arange(grid.size, device=places.device)
    cells = cells.view(height, width)
    layer = F.pad(grid.layer, (0, 1), value=-1)[cells]
    members = layer[..., None] == torch.arange(len(corners), device=layer.device)
    return Packing(cells, places, cells == grid.size, members.float())


def _arrange(grid: CellGrid, limit: int) -> tuple[list[tuple[int, int]], int, int]:
    """Drop the layers, largest first, each to the highest free place; return corners and size."""
    skyline = [0] * (limit + 1)
    corners = [(0, 0)] * len(grid.shapes)
    for index in sorted(range(len(corners)), key=lambda i: -grid.shapes[i][0] * grid.shapes[i][1]):
        height, width = (side + 1 for side in grid.shapes[index])
        steps = [
            x for x in range(len(skyline) - width + 1) if not x or skyline[x] != skyline[x - 1]
        ]
        top, left = min((max(skyline[x : x + width]), x) for x in steps)
        skyline[left : left + width] = [top + height] * width
        corners[index] = left, top
    return corners, max(skyline) - 1, max(x for x, level in enumerate(skyline) if level)
