"""Draw the manual's two illustrations. Run it in the repository's root, after `make demo`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from mmdet_matrixnets import Detector
from mmdet_matrixnets.matrix import MatrixLayout

HERE, DEMO = Path(__file__).parent, Path("work_dirs/demo")


def demo_detections(width: int = 1400) -> None:
    """The demo's model on its first test strip, which is cut into four rows to fit a page."""
    found = Detector(DEMO / "best.pth")(DEMO / "scenes/images/test_0001.png")
    rows = np.hsplit(np.asarray(found.plot(full_size=True)), 4)
    page = np.vstack([np.pad(row, [(0, 12), (0, 0), (0, 0)], constant_values=255) for row in rows])
    picture = Image.fromarray(page[:-12])
    picture.thumbnail((width, width))
    picture.save(HERE / "demo.jpg", quality=85)


def matrix() -> None:
    """Each layer, with the shape of the boxes that it takes, and the layer that it comes from."""
    layout, figure = MatrixLayout(), Figure((7.4, 7), layout="constrained")
    axes = figure.subplots()
    for (row, column), (down, across) in zip(layout.layers, layout.strides, strict=True):
        color = "C0" if row == column else "C1" if row < column else "C2"
        size = 0.04 * 2.0 ** np.array([column, row]) / 1.45 ** ((row + column) / 2 - 1)
        size = np.minimum(size * 1.6, size * 0.56 / size.max())
        axes.add_patch(Rectangle(np.array([column, row - 0.08]) - size / 2, *size, color=color))
        axes.text(column, row + 0.33, f"{down} x {across}", ha="center", va="center", size=9)
        if row != column:
            step = np.array([row < column, row > column])
            start = np.array([column, row - 0.08 + 0.12 * step[1]]) - 0.62 * step
            axes.arrow(*start, *(0.17 * step), head_width=0.06, color=color)
    sides = ["to 48", "48 to 96", "96 to 192", "192 to 384", "384 up"]
    axes.set_xticks(range(1, 6), sides)
    axes.set_yticks(range(1, 6), sides)
    axes.set(xlim=(0.5, 5.5), ylim=(5.5, 0.5), aspect="equal")
    axes.set(xlabel="Width of the box, in pixels", ylabel="Height of the box")
    axes.xaxis.set(ticks_position="top", label_position="top")
    figure.savefig(HERE / "matrix.png", dpi=90)


if __name__ == "__main__":
    matrix()
    demo_detections()
