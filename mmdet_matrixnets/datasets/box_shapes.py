"""How the boxes of a data set fall on a matrix, and the matrix that suits them."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from matplotlib import colors, patches, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..errors import InputError
from ..matrix import MatrixLayout
from .coco_file import CocoFile
from .scaling import Scaling

# In cells. Smaller boxes have too few cells, and the papers found no gain from larger ones.
_LEAST_CELLS, _MOST_CELLS = 1.5, 3.0


def box_sizes(coco: CocoFile, pipeline: Sequence[dict]) -> np.ndarray:
    """Return the (N, 2) heights and widths of the boxes, but crowds, after a test pipeline."""
    scaling = next(filter(None, map(Scaling.of, pipeline)), None)
    if scaling is None:
        raise InputError("the config's test pipeline must resize with keep_ratio=True")
    scales = {i["id"]: scaling.factor(i["height"], i["width"]) for i in coco.images}
    objects = [entry for entry in coco.annotations if not entry["iscrowd"]]
    sizes = np.array([entry["bbox"][:1:-1] for entry in objects]).reshape(-1, 2)
    return sizes * np.array([scales[entry["image_id"]] for entry in objects])[:, None]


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


def plot_shapes(sizes: np.ndarray, layout: MatrixLayout, fitted: MatrixLayout, path: Path) -> None:
    """Draw the boxes over the layers of ``layout`` with the fitted ranges, and their ratios."""
    figure = Figure((12, 5.6), layout="constrained")
    matrix, histogram = figure.subplots(1, 2, width_ratios=(1.1, 1))
    _plot_matrix(matrix, sizes, layout, fitted)
    ratios = np.log2(sizes[:, 1] / sizes[:, 0])
    reach = np.ceil(np.abs(ratios).max()).clip(2, 6)
    histogram.hist(ratios.clip(-reach, reach), 49, range=(-reach, reach), color="#3577c4")
    ticks = np.arange(-reach, reach + 1)
    histogram.set_xticks(ticks, [f"{2 ** max(t, 0):g}:{2 ** max(-t, 0):g}" for t in ticks])
    histogram.set(
        xlabel="width : height", ylabel="boxes", title="Tall on the left, wide on the right"
    )
    figure.savefig(path, format="png", dpi=110)


def _plot_matrix(axes: Axes, sizes: np.ndarray, layout: MatrixLayout, fitted: MatrixLayout) -> None:
    steps = max(map(max, layout.layers))
    edges = fitted.base_range[0] * 2.0 ** np.arange(steps + 1)
    edges[[0, -1]] = edges[0] / 4, max(edges[-1], sizes.max())
    bins = np.geomspace(edges[0], edges[-1], 70)
    heights, widths = sizes.T
    density = np.histogram2d(heights, widths, (bins, bins))[0]
    norm = colors.LogNorm(0.3, max(density.max(), 2))
    axes.pcolormesh(bins, bins, np.ma.masked_equal(density, 0), cmap="Blues", norm=norm)
    counts = count_by_layer(fitted, sizes)
    for row, column in itertools.product(range(1, steps + 1), repeat=2):
        (top, bottom), (left, right) = edges[row - 1 : row + 1], edges[column - 1 : column + 1]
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
    axes.set(xscale="log", yscale="log", xlim=edges[[0, -1]], ylim=edges[[-1, 0]], aspect="equal")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(edges, [f"{edge:.0f}" for edge in edges])
        axis.set_minor_locator(ticker.NullLocator())
    axes.set(
        xlabel="width in the network's input, pixels",
        ylabel="height",
        title="Boxes that each layer takes",
    )
