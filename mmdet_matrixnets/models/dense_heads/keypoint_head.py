"""What the two heads of the paper share: heatmaps of keypoints, and regressions at those."""

from abc import abstractmethod
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.utils import unpack_gt_instances
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.utils import ConfigType, InstanceList, OptConfigType, OptInstanceList, OptMultiConfig
from mmengine.model import bias_init_with_prob, normal_init
from torch import Tensor, nn

from ...matrix import MatrixLayout
from ..layers import SIEVE, CellGrid, Sieve, Tower, flatten_cells, read_maps, read_towers
from ..task_modules.candidates import Candidates
from ..task_modules.keypoint_targets import Assignments, assign_boxes, crowd_mask, draw_heatmap
from .candidate_head import CandidateHead, Maps, Regressor


class Outputs(NamedTuple):
    """For each keypoint, its heatmap logits and a way to read its regressions."""

    grid: CellGrid
    heatmaps: list[Maps]
    regressors: list[Regressor]

    @property
    def batch_size(self) -> int:
        return len(self.heatmaps[0][0])


class KeypointHead(CandidateHead, BaseDenseHead):
    """For each of ``keypoints``, a heatmap tower and a tower for each of ``regressions``.

    ``loss`` and ``predict`` compute the regression towers only at the cells that they read.
    ``forward`` gives all maps, for ``loss_by_feat`` and ``predict_by_feat``, with the same results.

    Args:
        layout: The layers that the neck outputs. The detector passes its own.
        num_classes: Channels of each heatmap.
        in_channels: Channels of the neck's maps.
        feat_channels: Channels inside the towers.
        stacked_convs: Hidden convolutions per tower.
        heatmap_prior: The probability that the heatmaps start at.
        norm_cfg: The towers' norm. Any but ``CellNorm`` makes all towers run dense.
        act_cfg: The towers' activation; ReLU by default.
        loss_heatmap: Takes logits.
        test_cfg: Overrides ``default_test_cfg``.
    """

    keypoints: ClassVar[tuple[str, ...]]
    regressions: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        layout: MatrixLayout | ConfigType,
        num_classes: int,
        in_channels: int = 256,
        feat_channels: int = 256,
        stacked_convs: int = 4,
        heatmap_prior: float = 0.01,
        norm_cfg: OptConfigType = None,
        act_cfg: OptConfigType = None,
        loss_heatmap: OptConfigType = None,
        train_cfg: OptConfigType = None,
        test_cfg: OptConfigType = None,
        init_cfg: OptMultiConfig = None,
    ) -> None:
        super().__init__(init_cfg or {"type": "Normal", "layer": "Conv2d", "std": 0.01})
        self.layout = MatrixLayout.build(layout)
        self.num_classes = num_classes
        self.heatmap_prior = heatmap_prior
        self.train_cfg = train_cfg
        self.test_cfg = test_cfg
        self.loss_heatmap = MODELS.build(loss_heatmap or {"type": "LogitGaussianFocalLoss"})
        shape = (stacked_convs, len(self.layout), norm_cfg, act_cfg)
        for output, channels in {
            "heatmap": num_classes,
            **dict.fromkeys(self.regressions, 2),
        }.items():
            towers = {
                key: Tower.build(in_channels, feat_channels, channels, *shape)
                for key in self.keypoints
            }
            self.add_module(output, nn.ModuleDict(towers))

    def towers(self, output: str) -> list[Tower]:
        """Return each keypoint's tower for "heatmap" or for one of ``regressions``."""
        return list(getattr(self, output).values())

    def init_weights(self) -> None:
        super().init_weights()
        biases = {"heatmap": bias_init_with_prob(self.heatmap_prior)} | self.initial_biases()
        for output in ("heatmap", *self.regressions):
            for tower in self.towers(output):
                normal_init(tower.output, std=0.01, bias=biases.get(output, 0))

    def forward(self, x: Maps) -> tuple[Maps, ...]:
        """Compute every tower everywhere.

        Returns:
            A list of one (B, C, H, W) map per layer for each tower: the keypoints' heatmap logits,
            then their first regression, and so on. Regression channels are (x, y).
        """
        outputs = ("heatmap", *self.regressions)
        return tuple(tower(x) for output in outputs for tower in self.towers(output))

    def loss(self, x: Maps, batch_data_samples: SampleList) -> dict[str, Tensor]:
        instances, crowds, _ = unpack_gt_instances(batch_data_samples)
        return self._loss(self._lazy_outputs(x), instances, crowds)

    def loss_by_feat(self, *args: Any) -> dict[str, Tensor]:
        """Take the outputs of ``forward``, then the instances, the metas and perhaps the crowds."""
        count = len(self.keypoints) * (1 + len(self.regressions))
        instances, _, crowds = (*args[count:], None)[:3]
        return self._loss(self._given_outputs(*args[:count]), instances, crowds)

    def predict_by_feat(
        self, *maps: Maps, batch_img_metas: list[dict], rescale: bool = False
    ) -> InstanceList:
        """Decode the outputs of ``forward``."""
        return self.finish(self.candidates_by_feat(*maps), batch_img_metas, rescale)

    def candidates(self, x: Maps) -> Candidates:
        return self.decode(self._lazy_outputs(x))

    def candidates_by_feat(self, *maps: Maps, sieve: Sieve = SIEVE) -> Candidates:
        return self.decode(self._given_outputs(*maps, sieve=sieve))

    def initial_biases(self) -> dict[str, float]:
        """Return where regressions start, if not at zero."""
        return {}

    @abstractmethod
    def locate(self, boxes: Assignments) -> Tensor:
        """Return the (N, len(keypoints), 2) keypoints of the boxes, in cells."""

    @abstractmethod
    def regression_losses(
        self, boxes: Assignments, points: Tensor, predictions: list[list[Tensor]]
    ) -> dict[str, Tensor]:
        """Compare each keypoint's regressions, read at ``points[:, k]``, with the boxes."""

    @abstractmethod
    def decode(self, outputs: Outputs) -> Candidates:
        """Return the boxes that the outputs stand for, in input pixels."""

    def _lazy_outputs(self, x: Maps) -> Outputs:
        grid = CellGrid.of(x, self.layout.strides)
        by_keypoint = zip(*map(self.towers, self.regressions), strict=True)
        return Outputs(
            grid,
            [tower.everywhere(x, grid) for tower in self.towers("heatmap")],
            [partial(read_towers, towers, x, grid) for towers in by_keypoint],
        )

    def _given_outputs(self, *maps: Maps, sieve: Sieve = SIEVE) -> Outputs:
        count = len(self.keypoints)
        return Outputs(
            CellGrid.of(maps[0], self.layout.strides, sieve),
            list(maps[:count]),
            [partial(read_maps, maps[count + k :: count]) for k in range(count)],
        )

    def _loss(
        self, outputs: Outputs, instances: InstanceList, crowds: OptInstanceList
    ) -> dict[str, Tensor]:
        grid = outputs.grid
        boxes = assign_boxes(instances, self.layout, grid)
        crowded = crowd_mask(crowds or [], grid, self.num_classes)
        points = grid.nearest(boxes.layer[:, None], self.locate(boxes))
        targets = [
            draw_heatmap(boxes, point, grid, len(instances), self.num_classes)
            for point in points.unbind(1)
        ]
        num_peaks = (targets[0] == 1).sum().clamp(min=1)
        focal = [
            self.loss_heatmap(
                flatten_cells(logits),
                target,
                None if crowded is None else ~crowded | (target == 1),
                avg_factor=num_peaks,
            )
            for logits, target in zip(outputs.heatmaps, targets, strict=True)
        ]
        loss_heatmap = torch.stack(focal).sum()
        cells = grid.number(boxes.image[:, None], boxes.layer[:, None], points)
        predictions = [regress(cells[:, k]) for k, regress in enumerate(outputs.regressors)]
        return {"loss_heatmap": loss_heatmap} | self.regression_losses(boxes, points, predictions)
