"""Where the boxes of a batch fall on the matrix, and the heatmaps of their keypoints."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from ...matrix import MatrixLayout
from ..layers.cell_grid import CellGrid, square_offsets


class Assignments(NamedTuple):
    """N pairs of a box and a layer that takes it. ``corners`` is (N, 2, 2), in its cells."""

    image: Tensor
    layer: Tensor
    label: Tensor
    corners: Tensor

    @property
    def size(self) -> Tensor:
        """(N, 2) width and height in cells."""
        return self.corners[:, 1] - self.corners[:, 0]


def assign_boxes(
    instances: Sequence[InstanceData], layout: MatrixLayout, grid: CellGrid
) -> Assignments:
    """Pair each image's boxes with their layers. Boxes without area are left out."""
    image, label, corners = _concatenate(instances)
    sizes = (corners[:, 1] - corners[:, 0]).flip(-1)
    box, layer = (layout.assign(sizes) & (sizes > 0).all(1, keepdim=True)).nonzero(as_tuple=True)
    return Assignments(image[box], layer, label[box], corners[box] / grid.scales[layer, None])


def draw_heatmap(
    boxes: Assignments, points: Tensor, grid: CellGrid, batch_size: int, num_classes: int
) -> Tensor:
    """Return the (B * M, K) heatmap of one keypoint per assignment, at integer ``points`` (N, 2).

    A keypoint's own cell is 1. The Gaussian around it reaches as far as both corners can move
    inwards before the IoU with the box falls to 0.3, the tightest of CornerNet's three cases.
    """
    heatmap = boxes.corners.new_zeros(batch_size * grid.size * num_classes)
    if len(points):
        width, height = boxes.size.ceil().double().unbind(-1)
        root = ((width + height) ** 2 - 14 * width * height / 5).sqrt()
        radius = ((width + height - root) / 4).floor().float()[:, None]
        offsets = square_offsets(int(radius.max()), points.device)
        layer, around = boxes.layer[:, None], points[:, None] + offsets
        inside = grid.holds(layer, around) & (offsets.abs().amax(-1) <= radius)
        sigma = (2 * radius + 1) / 6
        values = torch.exp(-offsets.square().sum(-1) / (2 * sigma**2))
        index = grid.number(boxes.image[:, None], layer, around) * num_classes
        index = index + boxes.label[:, None]
        heatmap.scatter_reduce_(0, (index * inside).flatten(), (values * inside).flatten(), "amax")
    return heatmap.view(-1, num_classes)


def crowd_mask(
    crowds: Sequence[InstanceData | None], grid: CellGrid, num_classes: int
) -> Tensor | None:
    """Mark, as (B * M, K), the cells where a crowd may hide a keypoint of its class.

    Returns None for a batch without crowds.
    """
    if not any(crowds):
        return None
    image, label, corners = _concatenate(crowds)
    corners = corners[:, :, None] / grid.scales
    layers = torch.arange(len(grid.scales), device=corners.device)
    first, last = grid.nearest(layers, corners)[:, :, grid.layer].unbind(1)
    inside = ((first <= grid.point) & (grid.point <= last)).all(-1)
    covered = corners.new_zeros(len(crowds) * num_classes, grid.size)
    covered.index_add_(0, image * num_classes + label, inside.float())
    return (covered > 0).unflatten(0, (-1, num_classes)).transpose(1, 2).flatten(0, 1)


def _concatenate(instances: Sequence[InstanceData | None]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the image (N,), label (N,) and corners (N, 2, 2) of all boxes in a batch."""
    given = {index: item for index, item in enumerate(instances) if item is not None}
    image = torch.cat([torch.full_like(item.labels, index) for index, item in given.items()])
    label = torch.cat([item.labels for item in given.values()])
    boxes = torch.cat([get_box_tensor(item.bboxes) for item in given.values()])
    return image, label, boxes.float().view(-1, 2, 2)
