"""How the boxes of a data set fall on a matrix, and the matrix that suits them."""

import itertools
from pathlib import Path

import numpy as np
import torch
from matplotlib import colors, patches, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..matrix import MatrixLayout
from .thin_boxes import TOO_THIN

# In cells. Smaller boxes have too few cells, and the papers found no gain from larger ones.
_LEAST_CELLS, _MOST_CELLS = 1.5, 3.0


def count_by_layer(layout: MatrixLayout, sizes: np.ndarray) -> dict[tuple[int, int], int]:
    """Count the boxes that each layer takes. A box counts for up to four."""
    counts = sum(layout.assign(part).sum(0) for part in torch.from_numpy(sizes).split(50_000))
    return dict(zip(layout.layers, torch.as_tensor(counts).tolist(), strict=True))


def fit_layout(layout: MatrixLayout, sizes: np.ndarray) -> MatrixLayout:
    """Start the ranges at the lower quartile of box size, and keep the layers that get boxes."""
    stride = layout.base_stride
    cells = np.clip(np.quantile(np.sqrt(sizes.prod(1)), 0.25) / stride, _LEAST_CELLS, _MOST_CELLS)
    low = int(2 * cells) * stride // 2
    layers = layout.layers
    # Dropping a layer opens the ranges of its neighbours, which can leave another one empty.
    while True:
        fitted = MatrixLayout(layers, (low, 2 * low), stride, layout.slack)
        layers = tuple(layer for layer, count in count_by_layer(fitted, sizes).items() if count)
        if layers == fitted.layers:
            return fitted


def count_nearest(layout: MatrixLayout, sizes: np.ndarray) -> dict[tuple[int, int], int]:
    """Count the boxes to which each layer is the nearest."""
    nearest = torch.cat([layout.nearest(part, 1) for part in torch.from_numpy(sizes).split(50_000)])
    counts = nearest.ravel().bincount(minlength=len(layout))
    return dict(zip(layout.layers, counts.tolist(), strict=True))


def plot_shapes(
    sizes: np.ndarray,
    layout: MatrixLayout,
    counts: dict[tuple[int, int], int],
    title: str,
    path: Path,
) -> None:
    """Draw the boxes over the layers, and their ratios. A layer without a count is dropped."""
    rows, columns = np.max(layout.layers, 0) + 1  # The first of each is drawn twice as large.
    figure = Figure((7 + 0.8 * columns, max(1.2 + 0.8 * rows, 4.5)), layout="constrained")
    matrix, histogram = figure.subplots(1, 2, width_ratios=(0.8 * columns, 5.5))
    _plot_matrix(matrix, sizes, layout, counts)
    matrix.set_title(title)
    ratios = np.log2(sizes[:, 1] / sizes[:, 0])
    reach = np.ceil(np.abs(ratios).max()).clip(2, 12)
    histogram.hist(ratios.clip(-reach, reach), 49, range=(-reach, reach), color="#3577c4")
    step = np.ceil(reach / 4)
    ticks = step * np.arange(-(reach // step), reach // step + 1)
    histogram.set_xticks(ticks, [f"{2 ** max(t, 0):g}:{2 ** max(-t, 0):g}" for t in ticks])
    histogram.set(
        xlabel="width : height", ylabel="boxes", title="Tall on the left, wide on the right"
    )
    figure.savefig(path, format="png", dpi=110)


def _plot_matrix(
    axes: Axes, sizes: np.ndarray, layout: MatrixLayout, counts: dict[tuple[int, int], int]
) -> None:
    down, across = (
        _edges(layout.base_range[0], steps, sides)
        for steps, sides in zip(np.max(layout.layers, 0), sizes.T, strict=True)
    )
    bins = [np.geomspace(each[0], each[-1], 10 * len(each)) for each in (down, across)]
    # What is smaller than the axes show is drawn on their edge.
    density = np.histogramdd(sizes.clip(down[0]), bins)[0]
    norm = colors.LogNorm(0.3, max(density.max(), 2))
    axes.pcolormesh(*bins[::-1], np.ma.masked_equal(density, 0), cmap="Blues", norm=norm)
    for mark in (axes.axhline, axes.axvline):
        mark(TOO_THIN, color="#d55e00", linestyle="--", linewidth=1)
    for row, column in itertools.product(range(1, len(down)), range(1, len(across))):
        (top, bottom), (left, right) = down[row - 1 : row + 1], across[column - 1 : column + 1]
        if (row, column) in layout.layers:
            kept = (row, column) in counts
            style: dict = {"edgecolor": "black"} if kept else {"edgecolor": "silver", "hatch": "/"}
            axes.add_patch(
                patches.Rectangle(
                    (left, top), right - left, bottom - top, fill=False, zorder=2 + kept, **style
                )
            )
            text = f"{counts[row, column]:,}" if kept else "dropped"
            backing = {"facecolor": "white", "alpha": 0.75, "edgecolor": "none", "pad": 1.5}
            axes.text(
                (left * right) ** 0.5,
                (top * bottom) ** 0.5,
                text,
                ha="center",
                va="center",
                size=9,
                bbox=backing,
                zorder=4,
            )
    axes.set(xscale="log", yscale="log", xlim=across[[0, -1]], ylim=down[[-1, 0]], aspect="equal")
    for axis, edges in ((axes.xaxis, across), (axes.yaxis, down)):
        axis.set_ticks(edges, [f"{edge:.0f}" for edge in edges])
        axis.set_minor_locator(ticker.NullLocator())
    axes.set(
        xlabel=f"width in the network's input; the dashes mark {TOO_THIN} pixels", ylabel="height"
    )


def _edges(first: float, steps: int, sides: np.ndarray) -> np.ndarray:
    """Return the ends of the ranges of rows or columns, with the outer two widened."""
    edges = first * 2.0 ** np.arange(steps + 1)
    edges[[0, -1]] = first / 4, max(edges[-1], sides.max())
    return edges
