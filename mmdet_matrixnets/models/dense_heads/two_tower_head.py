"""What RetinaNet's and GFL's heads share on a matrix."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from mmdet.models.dense_heads import AnchorHead
from mmdet.models.utils import unpack_gt_instances
from mmdet.structures import SampleList
from mmdet.utils import ConfigType, OptConfigType
from torch import Tensor

from ...matrix import MatrixLayout
from ..layers import CellGrid, FadeIn, Tower, read_towers
from ..task_modules.ground_truth import without_empty_boxes
from .candidate_head import CandidateHead, Maps


class Targets(NamedTuple):
    """One image's anchors, what those of the whole batch should output, and the losses' divisor."""

    anchors: Tensor
    labels: Tensor
    weights: Tensor
    boxes: Tensor
    avg_factor: float


class TwoTowerHead(CandidateHead, AnchorHead):
    """A class tower, and a box tower that runs only where it is read.

    The parts are stored under the names that MMDetection's head gives them, with its output
    convolutions as ``output_names``, so that the two exchange checkpoints.

    Args:
        layout: The layers that the neck outputs. The detector passes its own.
        act_cfg: The towers' activation; ReLU by default.
        fade_in: The steps of training over which the scores off the diagonal come to count.
    """

    output_names: ClassVar[tuple[str, str]]

    def __init__(
        self,
        layout: MatrixLayout | ConfigType,
        act_cfg: OptConfigType = None,
        fade_in: int = 0,
        **kwargs: Any,
    ) -> None:
        self.layout = MatrixLayout.build(layout)
        self.act_cfg = act_cfg
        super().__init__(**kwargs)
        if not self.use_sigmoid_cls or self.conv_cfg:
            raise ValueError(f"{type(self).__name__} needs a sigmoid loss_cls, and no conv_cfg")
        self.fade = FadeIn(self.layout, fade_in) if fade_in else None

    @property
    def cls_tower(self) -> Tower:
        return Tower(self.cls_convs, getattr(self, self.output_names[0]))

    @property
    def reg_tower(self) -> Tower:
        return Tower(self.reg_convs, getattr(self, self.output_names[1]))

    def _build_towers(self, reg_channels: int, reg_norm_cfg: OptConfigType) -> None:
        parts: Sequence[tuple[str, int, OptConfigType]] = [
            ("cls_convs", self.cls_out_channels, self.norm_cfg),
            ("reg_convs", reg_channels, reg_norm_cfg),
        ]
        for (name, width, norm), output_name in zip(parts, self.output_names, strict=True):
            widths = self.in_channels, self.feat_channels, self.num_base_priors * width
            tower = Tower.build(*widths, self.stacked_convs, len(self.layout), norm, self.act_cfg)
            self.add_module(name, tower.hidden)
            self.add_module(output_name, tower.output)

    def _classify(self, x: Maps) -> Maps:
        return self.cls_tower.everywhere(x, CellGrid.of(x, self.layout.strides))

    def _read_boxes(self, x: Maps, cells: Tensor) -> list[Tensor]:
        return read_towers([self.reg_tower], x, CellGrid.of(x, self.layout.strides), cells)

    def _targets(self, x: Maps, samples: SampleList) -> Targets:
        if self.fade:
            self.fade.advance()
        instances, crowds, metas = unpack_gt_instances(without_empty_boxes(samples))
        anchors, valid = self.get_anchors([m.shape[-2:] for m in x], metas, x[0].device)
        first = torch.cat(anchors[0])
        *_, labels, weights, boxes, _, count = self.get_targets(
            anchors, valid, instances, metas, crowds
        )
        labels, weights, boxes = (torch.cat(m, 1).flatten(0, 1) for m in (labels, weights, boxes))
        return Targets(first, labels, weights, boxes, count)
