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
from torch import Tensor, nn

from ...compat.matmul import matmul
from .cell_grid import CellGrid

# Tiles per step. With 256 channels its buffers stay in cache, and are reused by the allocator.
_CHUNK = 256
# With fewer channels, the transforms cost what the products save.
_MIN_CHANNELS = 128
# The direct gradient of the weight is slow, so a large map is trained faster with half as many.
_TRAINED_SHARE = 0.5
# On a smaller input, transforming the kernel costs what the products save.
_MIN_VALUES = 500_000


class Tiles(NamedTuple):
    """The (36, T) cells that tiles read and the (16, T) that they write; B * M if off the map."""

    inputs: Tensor
    outputs: Tensor


class TiledConv2d(nn.Conv2d):
    """A 3 x 3 convolution of stride and padding 1 that takes Winograd's route where that pays."""

    def forward(self, x: Tensor) -> Tensor:
        share = _TRAINED_SHARE if torch.is_grad_enabled() and x.requires_grad else 1
        if not suits_tiles(self, x, share) or x.numel() < _MIN_VALUES:
            return super().forward(x)
        grid = CellGrid.of([x], ((1, 1),))
        rows = convolve_tiles(self, x.permute(0, 2, 3, 1).flatten(0, 2), cover(grid, len(x)))
        return rows.view(len(x), *x.shape[2:], -1).permute(0, 3, 1, 2)

    @classmethod
    def can_replace(cls, conv: nn.Module) -> bool:
        if type(conv) is not nn.Conv2d:
            return False
        shape = conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups
        return shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and conv.padding_mode == "zeros"


def suits_tiles(conv: nn.Conv2d, x: Tensor, share: float = 1) -> bool:
    """Whether Winograd's convolution is faster on such an input, and precise enough."""
    in_fp32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return x.is_cpu and in_fp32 and conv.in_channels >= share * _MIN_CHANNELS


@lru_cache(maxsize=32)
@torch.inference_mode(False)  # Training may be the next to use the result.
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
    def forward(
        ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None, tiles: Tiles
    ) -> Tensor:
        rows = rows.contiguous()
        ctx.save_for_backward(rows, weight)
        ctx.tiles = tiles
        return _convolve(rows, weight, tiles, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        (rows, weight), grad = ctx.saved_tensors, grad.contiguous()
        of_input, of_kernel, to_output = _transforms(rows.dtype)
        products = rows.new_zeros(36, weight.shape[1], weight.shape[0])
        for x, g in zip(
            _transformed(rows, ctx.tiles.inputs, of_input),
            _transformed(grad, ctx.tiles.outputs, to_output.T),
            strict=True,
        ):
            products += matmul(x.mT, g)
        grad_weight = (of_kernel.T @ products.flatten(1)).view(3, 3, *products.shape[1:])
        grad_rows = _convolve(grad, weight.flip(2, 3).transpose(0, 1), ctx.tiles)
        grad_bias = grad.sum(0) if ctx.needs_input_grad[2] else None
        return grad_rows, grad_weight.permute(3, 2, 0, 1), grad_bias, None


def _convolve(rows: Tensor, weight: Tensor, tiles: Tiles, bias: Tensor | None = None) -> Tensor:
    of_input, of_kernel, to_output = _transforms(rows.dtype)
    out_channels = len(weight)
    kernel = matmul(of_kernel, weight.permute(2, 3, 1, 0).reshape(9, -1)).view(36, -1, out_channels)
    output = rows.new_empty(len(rows) + 1, out_channels)
    chunks = _transformed(rows, tiles.inputs, of_input)
    for x, cells in zip(chunks, tiles.outputs.split(_CHUNK, 1), strict=True):
        values = matmul(to_output, matmul(x, kernel).flatten(1)).view(-1, out_channels)
        output.index_copy_(0, cells.flatten(), values if bias is None else values.add_(bias))
    # Drop the row that took what is off the maps. A slice could not be changed in place.
    return output.resize_(len(rows), out_channels)


def _transformed(rows: Tensor, cells: Tensor, transform: Tensor) -> Iterator[Tensor]:
    """Yield the (36, tiles, C) transform of each chunk of tiles."""
    for chunk in cells.split(_CHUNK, 1):
        index = chunk.flatten()
        values = rows.index_select(0, index.clamp(max=len(rows) - 1))
        values.index_fill_(0, (index == len(rows)).nonzero()[:, 0], 0)
        yield matmul(transform, values.view(len(chunk), -1)).view(36, -1, rows.shape[1])


@lru_cache
@torch.inference_mode(False)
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
