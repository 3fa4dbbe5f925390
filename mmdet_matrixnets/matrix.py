"""The layout of a matrix: which layers exist, their strides, and the boxes that each one takes."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from .uploads import uploaded

# Number of layers -> how far a layer of the 5 x 5 matrix may lie from the diagonal.
_BANDS = {5: 0, 13: 1, 19: 2, 25: 4}


class MatrixLayout:
    """Geometry shared by the neck, the heads, the anchors and the RoI extractor.

    Layer ``(row, column)``, counted from 1, has the strides ``base_stride * 2 ** (row - 1)``
    down and ``base_stride * 2 ** (column - 1)`` across. Its row bounds the height of its boxes
    and its column their width. With the defaults, layer (2, 4) has strides (16, 64), and is
    meant for boxes 48 to 96 pixels high and 192 to 384 wide.

    Args:
        layers: 5, 13, 19 or 25 for a band around the diagonal of a 5 x 5 matrix, or a list of
            ``(row, column)`` pairs.
        base_range: The box sides, in input pixels, of row and column 1. Each step doubles them.
        base_stride: The stride of layer (1, 1).
        slack: Factors that widen the two ends of every range, so that neighbours overlap.

    Attributes:
        layers: The ``(row, column)`` pairs, by column and then by row. Every list of maps in
            this package is in this order.
        strides: The ``(height, width)`` stride of each layer.
        base_cells: ``base_range`` in cells, which is the range of every row and column.
    """

    def __init__(
        self,
        layers: int | Sequence[Sequence[int]] = 19,
        base_range: Sequence[float] = (24, 48),
        base_stride: int = 8,
        slack: Sequence[float] = (0.8, 1.3),
    ) -> None:
        if len(base_range) != 2 or not 0 < base_range[0] < base_range[1]:
            raise ValueError(f"base_range must be two rising, positive sizes, got {base_range}")
        if len(slack) != 2 or not 0 < slack[0] <= 1 <= slack[1]:
            raise ValueError(f"slack must be a factor in (0, 1] and one of 1 or more, got {slack}")
        if base_stride < 1:
            raise ValueError(f"base_stride must be positive, got {base_stride}")
        self.layers = _list_layers(layers)
        self.base_range = tuple(base_range)
        self.base_stride = base_stride
        self.base_cells = tuple(side / base_stride for side in base_range)
        self.slack = tuple(slack)
        self.strides = tuple(
            (base_stride << (row - 1), base_stride << (column - 1)) for row, column in self.layers
        )

    @classmethod
    def build(cls, layout: "MatrixLayout | Mapping[str, Any]") -> "MatrixLayout":
        """Return ``layout`` itself, or the layout that a config describes."""
        return layout if isinstance(layout, MatrixLayout) else cls(**layout)

    def __len__(self) -> int:
        return len(self.layers)

    def __repr__(self) -> str:
        return (
            f"MatrixLayout(layers={list(self.layers)}, base_range={self.base_range}, "
            f"base_stride={self.base_stride}, slack={self.slack})"
        )

    @property
    def wide_chain(self) -> list[tuple[int, int]]:
        """The layers right of the diagonal that must be computed, whether listed or on the way."""
        return sorted({(r, c) for r, end in self.layers for c in range(r + 1, end + 1)})

    @property
    def tall_chain(self) -> list[tuple[int, int]]:
        """The same below the diagonal."""
        return sorted({(r, c) for end, c in self.layers for r in range(c + 1, end + 1)})

    def assign(self, sizes: Tensor, tolerance: float = 0.0) -> Tensor:
        """Say which layers take each box. Every box gets at least one.

        A box goes to every layer whose two ranges hold it. The first and last ranges are open at
        their outer ends. A layer with none to its left also takes narrower boxes of its height,
        and one with none above it takes flatter boxes of its width; on the diagonal alone this
        sorts boxes by their longer side. A box that fits nowhere goes to the nearest layer, by
        Euclidean distance in log size.

        Args:
            sizes: (N, 2) heights and widths in input pixels.
            tolerance: Also accept layers that are further than the nearest by at most this much.

        Returns:
            (N, L) booleans.
        """
        distance = self._distances(*_log(sizes).T.contiguous())
        return (distance <= distance.amin(0) + tolerance).T

    def takes(self, layer: Tensor, height: Tensor, width: Tensor, tolerance: float = 0.0) -> Tensor:
        """Say what :meth:`assign` does, for the index of one layer per box. Arguments broadcast."""
        sides = _log(height), _log(width)
        # Without gaps, the nearest layer is at no distance, so the others need not be measured.
        nearest = self._distances(*sides).amin(0) if self._has_gaps else 0
        return self._distance(layer, *sides) <= nearest + tolerance

    def nearest(self, sizes: Tensor, count: int) -> Tensor:
        """Return (N, count) indices of the layers whose middle is nearest to (N, 2) sizes, in log.

        All sides below the first range are alike, so that the other side decides.
        """
        middles = uploaded(self._middles, sizes.device)
        sides = _log(sizes).clamp(min=math.log(math.prod(self.base_range)) / 2 - 0.3)
        distances = (sides[:, None] - middles).square().sum(-1)
        return distances.topk(min(count, len(self)), largest=False).indices

    @cached_property
    @torch.inference_mode(False)
    def _middles(self) -> Tensor:
        return _log(2.0 ** (torch.tensor(self.layers) - 1) * math.prod(self.base_range) ** 0.5)

    @cached_property
    @torch.inference_mode(False)  # Training may be the next to use the result.
    def size_bounds(self) -> Tensor:
        """(L, 2, 2) a smallest and a largest ``(height, width)`` that enclose a layer's boxes."""
        low, high, opens = self._ranges
        if self._has_gaps:
            # A layer may then be the nearest to boxes that are far outside its ranges.
            low, high = torch.full_like(low, -math.inf), torch.full_like(high, math.inf)
        return torch.stack([low.masked_fill(opens, -math.inf), high], 1).exp()

    @cached_property
    def _has_gaps(self) -> bool:
        """Whether some size lies in no layer's ranges."""
        low, high, _ = self._ranges
        # The ends of the ranges cut the plane of sizes into rectangles, so one probe each will do.
        edges = torch.cat([low, high, torch.tensor([[-99.0, 99.0]])]).clamp(-99, 99).unique()
        probes = (edges[1:] + edges[:-1]) / 2
        return bool(self._distances(*torch.cartesian_prod(probes, probes).T).amin(0).any())

    def _distances(self, height: Tensor, width: Tensor) -> Tensor:
        """(L, ...) the :meth:`_distance` to every layer."""
        layers = torch.arange(len(self), device=height.device)
        return self._distance(layers.view(-1, *[1] * height.ndim), height, width)

    def _distance(self, layer: Tensor, height: Tensor, width: Tensor) -> Tensor:
        """How far log sizes lie outside the ranges of these layers. The arguments broadcast."""
        low, high, opens = (uploaded(x, height.device)[layer].unbind(-1) for x in self._ranges)
        over = (height - high[0]).relu().square() + (width - high[1]).relu().square()
        flat, narrow = (low[0] - height).relu().square(), (low[1] - width).relu().square()
        # One side's shortfall may be forgiven, never both: that box belongs further up the matrix.
        under = torch.minimum(narrow + flat * ~opens[0], flat + narrow * ~opens[1])
        return (over + under).sqrt()

    @cached_property
    @torch.inference_mode(False)
    def _ranges(self) -> tuple[Tensor, Tensor, Tensor]:
        """(L, 2) log bounds on height and width, and whether each lower bound may be waived."""
        index = torch.tensor(self.layers)
        scale = 2.0 ** (index - 1)
        low = (scale * self.base_range[0] * self.slack[0]).log()
        high = (scale * self.base_range[1] * self.slack[1]).log()
        low[index == 1] = -math.inf
        high[index == index.max()] = math.inf
        opens = [
            (
                not any(r < row and c == column for r, c in self.layers),
                not any(r == row and c < column for r, c in self.layers),
            )
            for row, column in self.layers
        ]
        return low, high, torch.tensor(opens)


def _log(sides: Tensor) -> Tensor:
    return sides.float().clamp(min=1e-6).log()


def _list_layers(layers: int | Sequence[Sequence[int]]) -> tuple[tuple[int, int], ...]:
    if isinstance(layers, int):
        if layers not in _BANDS:
            raise ValueError(f"layers must be 5, 13, 19, 25 or a list of pairs, got {layers}")
        steps = range(1, 6)
        layers = [(r, c) for r in steps for c in steps if abs(r - c) <= _BANDS[layers]]
    valid = all(isinstance(pair, Sequence) and len(pair) == 2 and min(pair) >= 1 for pair in layers)
    if not layers or not valid:
        raise ValueError(f"layers must be (row, column) pairs, counted from 1, got {layers}")
    return tuple(sorted({(row, column) for row, column in layers}, key=lambda pair: pair[::-1]))
