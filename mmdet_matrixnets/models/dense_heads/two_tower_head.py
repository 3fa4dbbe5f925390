"""What RetinaNet's and GFL's heads share on a matrix."""

from collections.abc import Sequence
from typing import Any, ClassVar

from mmdet.models.utils import unpack_gt_instances
from mmdet.structures import SampleList
from mmdet.utils import ConfigType, OptConfigType
from torch import Tensor

from ...matrix import MatrixLayout
from ..layers import CellGrid, FadeIn, Tower, read_towers
from .batched_anchor_head import BatchedAnchorHead, Targets
from .candidate_head import CandidateHead, Maps


class TwoTowerHead(CandidateHead, BatchedAnchorHead):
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
        return self.find_targets(CellGrid.of(x, self.layout.strides), *unpack_gt_instances(samples))
