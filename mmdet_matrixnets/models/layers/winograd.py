"""A 3 x 3 convolution over all layers at once, with a quarter of the multiplications.

This is Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, 2016): a tile of 6 x 6 inputs gives 4 x 4
outputs through 36 products per pair of channels instead of 144. cuDNN does this by itself;
PyTorch's CPU convolution does not. In fp32 the result differs from the direct one by about 2e-5
of the output's scale.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .cell_grid import CellGrid

# Tiles per step. With 256 channels its buffers stay in cache, and are reused by the allocator.
_CHUNK = 128


class Tiles(NamedTuple):
    """The (36, T) cells that tiles read and the (16, T) that they write; B * M if off the map."""

    inputs: Tensor
    outputs: Tensor


@lru_cache(maxsize=8)
def cover(grid: CellGrid, batch_size: int) -> Tiles:
    """Cover every map of a batch with tiles."""
    first = (grid.point % 4 == 0).all(1)
    steps = torch.arange(-1, 5)
    layer, points = grid.layer[first], grid.point[first]
    points = torch.cartesian_prod(steps, steps).flip(-1)[:, None, None] + points
    cells = grid.number(torch.arange(batch_size)[:, None], layer, points)
    cells = cells.where(grid.holds(layer, points), batch_size * grid.size).flatten(1)
    return Tiles(cells, cells.unflatten(0, (6, 6))[1:5, 1:5].flatten(0, 1))


def convolve_tiles(conv: nn.Conv2d, rows: Tensor, tiles: Tiles) -> Tensor:
    """Apply a 3 x 3 convolution with padding 1 to the (B * M, C) cells of a grid, on the CPU."""
    return _Convolution.apply(rows, conv.weight, conv.bias, tiles)


class _Convolution(torch.autograd.Function):
    """Transforms the input again for the gradient, rather than keep 2.25 times its size."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor, tiles: Tiles) -> Tensor:
        ctx.save_for_backward(rows, weight)
        ctx.tiles = tiles
        return _convolve(rows, weight, tiles) + bias

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        rows, weight = ctx.saved_tensors
        of_input, of_kernel, to_output = _transforms(rows.dtype)
        products = rows.new_zeros(36, weight.shape[1], weight.shape[0])
        for x, g in zip(
            _transformed(rows, ctx.tiles.inputs, of_input),
            _transformed(grad, ctx.tiles.outputs, to_output.T),
            strict=True,
        ):
            products.baddbmm_(x.mT, g)
        grad_weight = (of_kernel.T @ products.flatten(1)).view(3, 3, *products.shape[1:])
        grad_rows = _convolve(grad, weight.flip(2, 3).transpose(0, 1), ctx.tiles)
        return grad_rows, grad_weight.permute(3, 2, 0, 1), grad.sum(0), None


def _convolve(rows: Tensor, weight: Tensor, tiles: Tiles) -> Tensor:
    of_input, of_kernel, to_output = _transforms(rows.dtype)
    out_channels = len(weight)
    kernel = (of_kernel @ weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, -1, out_channels)
    output = rows.new_empty(len(rows) + 1, out_channels)
    chunks = _transformed(rows, tiles.inputs, of_input)
    for x, cells in zip(chunks, tiles.outputs.split(_CHUNK, 1), strict=True):
        values = to_output @ (x @ kernel).flatten(1)
        output.index_copy_(0, cells.flatten(), values.view(-1, out_channels))
    return output[:-1]


def _transformed(rows: Tensor, cells: Tensor, transform: Tensor) -> Iterator[Tensor]:
    """Yield the (36, tiles, C) transform of each chunk of tiles."""
    padded = F.pad(rows, (0, 0, 0, 1))
    for chunk in cells.split(_CHUNK, 1):
        values = padded.index_select(0, chunk.flatten()).view(len(chunk), -1)
        yield (transform @ values).view(36, -1, rows.shape[1])


@lru_cache
def _transforms(dtype: torch.dtype) -> tuple[Tensor, ...]:
    """Return the (36, 36) input, (36, 9) kernel and (16, 36) output transforms.

    They evaluate and interpolate polynomials at five points and at infinity. These points round
    less than the usual 0, 1, -1, 2 and -2.
    """
    points = torch.tensor([0, 1, -1, 0.5, -2], dtype=torch.double)

    def evaluate(terms: int) -> Tensor:
        return torch.cat([points[:, None] ** torch.arange(terms), torch.eye(terms)[-1:]])

    along_one_axis = (evaluate(6).inverse().T, evaluate(3), evaluate(4).T)
    return tuple(torch.kron(m.contiguous(), m.contiguous()).to(dtype) for m in along_one_axis)
