"""Task-aligned assignment (Feng et al., 2021) on a matrix, for a whole batch at once.

Every step has a shape that the number of boxes alone decides, so a GPU is never waited for.
"""

from typing import NamedTuple

from torch import Tensor

from ...matrix import MatrixLayout
from ..layers import CellGrid
from ..layers.cell_grid import square_offsets


class Matches(NamedTuple):
    """The K cells of each of G boxes. Both fields are (G, K).

    Attributes:
        cells: Their numbers in the grid.
        quality: The score that each is to learn, and the weight of its box. It is 0 where unused.
    """

    cells: Tensor
    quality: Tensor


def nearby_cells(
    boxes: Tensor, image: Tensor, grid: CellGrid, layout: MatrixLayout, layers: int, radius: int
) -> tuple[Tensor, Tensor]:
    """Return the cells around the centre of each (G, 4) box, on the layers nearest to its shape.

    Returns:
        (G, N) cell numbers, and whether each may learn the box: those inside it may, and so may
        the nearest cell of each layer, which a box thinner than a cell would otherwise lack.
    """
    centre, size = (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
    layer = layout.nearest(size.flip(1), layers)[..., None]
    scale = grid.scales[layer]
    centre, reach = centre[:, None, None] / scale, size[:, None, None] / scale / 2
    middle = grid.nearest(layer, centre)
    point = middle + square_offsets(radius, boxes.device)
    is_inside = (((point - centre).abs() < reach) | (point == middle)).all(-1)
    is_allowed = is_inside & grid.holds(layer, point)
    cells = grid.number(image[:, None, None], layer, point.where(is_allowed[..., None], middle))
    return cells.flatten(1), is_allowed.flatten(1)


def align(
    cells: Tensor, is_allowed: Tensor, scores: Tensor, ious: Tensor, total: int, count: int
) -> Matches:
    """Give each box the ``count`` of its (G, N) cells that already predict it best.

    A cell that several boxes want goes to the one that it overlaps most.

    Args:
        scores, ious: What each cell predicts for the box's class, and how well its own box fits.
        total: The number of cells in the batch.
    """
    fit = (scores.sqrt() * ious.pow(6) + 1e-30) * is_allowed
    fit, best = fit.topk(min(count, cells.shape[1]))
    cells, ious = cells.gather(1, best), ious.gather(1, best).where(fit > 0, -1)
    most = ious.new_zeros(total).scatter_reduce(0, cells.flatten(), ious.flatten(), "amax")
    wins = ious == most[cells]
    fit, ious = fit * wins, ious * wins
    quality = fit / fit.amax(1, keepdim=True).clamp(min=1e-30) * ious.amax(1, keepdim=True)
    return Matches(cells, quality)
