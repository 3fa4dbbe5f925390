"""The targets of anchors on a matrix."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from mmdet.models.dense_heads import AnchorHead
from mmdet.structures.bbox import get_box_tensor
from mmdet.utils import InstanceList, OptInstanceList
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..layers import CellGrid
from ..task_modules import MatrixATSSAssigner
from ..task_modules.anchor_generator import base_anchors
from ..task_modules.batch_assignment import assign_batch, sample_batch, works_on_batches
from ..task_modules.ground_truth import has_area, within_images


class Targets(NamedTuple):
    """What the B * A anchors of a batch should output, by image, then cell, then shape.

    Attributes:
        labels: (B * A,) classes; ``num_classes`` is the background.
        weights: (B * A,) factors on their loss.
        positive: (N,) the anchors that have a box.
        anchors: (N, 4) those anchors.
        boxes: (N, 4) their boxes, encoded if the head's loss takes them so.
        avg_factor: The divisor of the losses.
    """

    labels: Tensor
    weights: Tensor
    positive: Tensor
    anchors: Tensor
    boxes: Tensor
    avg_factor: Tensor | int


class BatchedAnchorHead(AnchorHead):
    """``AnchorHead`` that finds the targets of all layers and images at once.

    With an assigner, a sampler or a border that this does not cover, it takes the images in turn.
    """

    def find_targets(
        self, grid: CellGrid, instances: InstanceList, crowds: OptInstanceList, metas: list[dict]
    ) -> Targets:
        """Return what ``get_targets`` does. A box without area gets no anchor."""
        base = base_anchors(self.prior_generator, grid.layer.device)[grid.layer]
        anchors = (base + (grid.point * grid.scales[grid.layer]).repeat(1, 2)[:, None]).flatten(
            0, 1
        )
        if (
            not works_on_batches(self.assigner, self.sampler)
            or self.train_cfg["allowed_border"] >= 0
        ):
            return self._targets_in_turn(anchors, grid, instances, crowds, metas)
        per_layer = [height * width * self.num_base_priors for height, width in grid.shapes]
        is_valid = within_images(metas, grid)[..., None].expand(-1, -1, self.num_base_priors)
        boxes = _padded([get_box_tensor(each.bboxes) for each in instances], 0)
        labels = _padded([each.labels for each in instances], self.num_classes)
        per_image = [len(each) for each in instances]
        owners = assign_batch(
            self.assigner, anchors, per_layer, is_valid.flatten(1), boxes[:, 1:], per_image
        )
        if isinstance(self.assigner, MatrixATSSAssigner):
            for row, regions in zip(owners, crowds or (), strict=False):
                self.assigner.ignore_crowds(row, anchors, regions)
        owners, count = sample_batch(self.sampler, owners)

        weights = (owners >= 0).float()
        if self.train_cfg["pos_weight"] > 0:
            weights.masked_fill_(owners > 0, self.train_cfg["pos_weight"])
        image, anchor = (owners > 0).nonzero(as_tuple=True)
        return Targets(
            labels.gather(1, owners.clamp(min=0)).flatten(),
            weights.flatten(),
            image * len(anchors) + anchor,
            anchors[anchor],
            self._encode(anchors[anchor], boxes[image, owners[image, anchor]]),
            count,
        )

    def _encode(self, anchors: Tensor, boxes: Tensor) -> Tensor:
        return boxes if self.reg_decoded_bbox else self.bbox_coder.encode(anchors, boxes)

    def _targets_in_turn(
        self,
        anchors: Tensor,
        grid: CellGrid,
        instances: InstanceList,
        crowds: OptInstanceList,
        metas: list[dict],
    ) -> Targets:
        instances = [each[has_area(get_box_tensor(each.bboxes))] for each in instances]
        priors = self.get_anchors(grid.shapes, metas, anchors.device)
        *_, labels, weights, boxes, _, count = self.get_targets(*priors, instances, metas, crowds)
        labels, weights, boxes = (torch.cat(m, 1).flatten(0, 1) for m in (labels, weights, boxes))
        positive = (labels < self.num_classes).nonzero()[:, 0]
        return Targets(
            labels, weights, positive, anchors[positive % len(anchors)], boxes[positive], count
        )


def _padded(parts: list[Tensor], value: int) -> Tensor:
    """Stack the images' rows between two of padding. The first stands for the background."""
    stacked = pad_sequence(parts, batch_first=True, padding_value=value)
    return F.pad(stacked, (0, 0) * (stacked.ndim - 2) + (1, 1), value=value)
