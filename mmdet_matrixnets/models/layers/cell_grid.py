"""One numbering for the cells of all layers, so that no step has to loop over layers or boxes."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

import torch
from torch import Tensor

from .sieve import SIEVE, Sieve


def flatten_cells(maps: Sequence[Tensor]) -> Tensor:
    """Turn one (B, C, H, W) map per layer into (B * M, C) rows, in :class:`CellGrid`'s order."""
    return torch.cat([x.permute(0, 2, 3, 1).flatten(1, 2) for x in maps], 1).flatten(0, 1)


class CellGrid:
    """Number the cells of a batch of maps by image, then layer, then row, then column.

    Points are ``(x, y)``, like the corners of a box. Cell ``(x, y)`` of a layer with strides
    ``(sy, sx)`` stands for the input point ``(x * sx, y * sy)``, with no half-cell shift.

    Attributes:
        size: M, the number of cells per image.
        starts: The number of each layer's first cell within an image.
        extents: (L, 2) columns and rows of each layer.
        scales: (L, 2) input pixels per cell along x and y.
        layer: (M,) the layer of each cell.
        point: (M, 2) the place of each cell in its layer.
        sieve: What removes the peaks and boxes on this grid that decoding rejects.
    """

    # Grids are cached, and training could not use tensors that were made in inference mode.
    @torch.inference_mode(False)
    def __init__(
        self,
        shapes: Sequence[tuple[int, int]],
        strides: Sequence[tuple[int, int]],
        device: torch.device,
        sieve: Sieve = SIEVE,
    ) -> None:
        areas = [height * width for height, width in shapes]
        self.shapes = shapes
        self.sieve = sieve
        self.size = sum(areas)
        self.starts = [sum(areas[:index]) for index in range(len(areas))]
        self._starts = torch.tensor(self.starts, device=device)
        self.extents = torch.tensor(shapes, device=device).flip(-1)
        self.scales = torch.tensor(strides, dtype=torch.float32, device=device).flip(-1)
        self.layer = torch.repeat_interleave(torch.tensor(areas)).to(device)
        place = torch.arange(self.size, device=device) - self._starts[self.layer]
        columns = self.extents[self.layer, 0]
        self.point = torch.stack([place % columns, place // columns], -1)

    @cached_property
    @torch.inference_mode(False)
    def neighbours(self) -> Tensor:
        """(M, 9) the cells under a 3 x 3 kernel, row by row; M where that is padding."""
        layer = self.layer[:, None]
        around = self.point[:, None] + square_offsets(1, self.point.device)
        return self.number(0, layer, around).where(self.holds(layer, around), self.size)

    @staticmethod
    def of(
        maps: Sequence[Tensor], strides: tuple[tuple[int, int], ...], sieve: Sieve = SIEVE
    ) -> "CellGrid":
        """Return the grid of these maps. Recent grids are reused, so treat it as read-only."""
        if len(maps) != len(strides):
            raise ValueError(f"the layout has {len(strides)} layers, but got {len(maps)} maps")
        shapes = tuple(x.shape[-2:] for x in maps)
        return sieve.grid_of(maps, strides) or _cached_grid(shapes, strides, maps[0].device, sieve)

    def unflatten(self, rows: Tensor) -> list[Tensor]:
        """Undo :func:`flatten_cells`, without a copy."""
        parts = rows.unflatten(0, (-1, self.size)).split([h * w for h, w in self.shapes], 1)
        shaped = (x.unflatten(1, shape) for x, shape in zip(parts, self.shapes, strict=True))
        return [x.permute(0, 3, 1, 2) for x in shaped]

    def number(self, image: Tensor | int, layer: Tensor, point: Tensor) -> Tensor:
        """Return the numbers of integer points (..., 2); the arguments broadcast."""
        within = point[..., 1] * self.extents[layer, 0] + point[..., 0]
        return image * self.size + self._starts[layer] + within

    def holds(self, layer: Tensor, point: Tensor) -> Tensor:
        """Say which integer points (..., 2) lie on their layer's map."""
        return ((point >= 0) & (point < self.extents[layer])).all(-1)

    def nearest(self, layer: Tensor, point: Tensor) -> Tensor:
        """Round points (..., 2), given in cells, to the nearest cell on the map; ties to even."""
        return torch.minimum(point.round().long().clamp(min=0), self.extents[layer] - 1)


def square_offsets(radius: int, device: torch.device) -> Tensor:
    """Return the ``(x, y)`` offsets of a square of side ``2 * radius + 1``, row by row."""
    steps = torch.arange(-radius, radius + 1, device=device)
    return torch.cartesian_prod(steps, steps).flip(-1)


_cached_grid = lru_cache(maxsize=32)(CellGrid)
