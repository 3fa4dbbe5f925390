"""The head of x-CornerNet, the paper's Corners-xNet."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.utils import unpack_gt_instances
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.utils import ConfigType, InstanceList, OptConfigType, OptInstanceList, OptMultiConfig
from mmengine.model import bias_init_with_prob, normal_init
from torch import Tensor, nn

from ...matrix import MatrixLayout
from ..layers import CellGrid, Tower, flatten_cells, read_towers
from ..task_modules.candidates import Candidates, to_detections
from ..task_modules.corner_matching import Peaks, centers_agree, find_peaks, possible_pairs
from ..task_modules.keypoint_targets import assign_boxes, crowd_mask, draw_heatmap

Maps = Sequence[Tensor]
# Gives one corner's raw (N, 2) offset and centre outputs at N cells of the grid.
Regressor = Callable[[Tensor], list[Tensor]]

_CORNERS = ("tl", "br")
_DEFAULT_TEST_CFG = {
    "corners_per_layer": 50,
    "pairs_per_layer": 1000,
    "nms_pre": 5000,
    "score_thr": 0.05,
    "size_tolerance": 0.3,
    "center_tolerance": 1.0,
    "nms": {"method": "gaussian", "sigma": 0.5, "merge_exponent": 6},
    "max_per_img": 100,
}


@MODELS.register_module()
class XCornerHead(BaseDenseHead):
    """Find top-left and bottom-right corners, and pair those that point at the same centre.

    Each corner has three towers: a heatmap per class, the offset of the corner from its cell, and
    the distance to the centre of the box. ``loss`` and ``predict`` compute the last two only at
    the cells that they read. ``forward`` gives all maps, for ``loss_by_feat`` and
    ``predict_by_feat``, with the same results.

    Args:
        layout: The layers that the neck outputs. ``MatrixDetector`` passes its own.
        num_classes: Channels of each heatmap.
        in_channels: Channels of the neck's maps.
        feat_channels: Channels inside the towers.
        stacked_convs: Hidden convolutions per tower.
        center_scale: The centre towers predict half the box size in units of this many cells.
        heatmap_prior: The probability that the heatmaps start at.
        norm_cfg: The towers' norm. Any but ``CellNorm`` makes all towers run dense.
        act_cfg: The towers' activation; ReLU by default.
        loss_heatmap: Takes logits. It is summed over both corners, as the next two are.
        loss_offset: Smooth L1 by default.
        loss_center: Smooth L1 with weight 0.1 by default.
        test_cfg: The decoder's limits and tolerances, which ``docs/models.md`` lists.
    """

    def __init__(
        self,
        layout: MatrixLayout | ConfigType,
        num_classes: int,
        in_channels: int = 256,
        feat_channels: int = 256,
        stacked_convs: int = 4,
        center_scale: float = 4.0,
        heatmap_prior: float = 0.01,
        norm_cfg: OptConfigType = None,
        act_cfg: OptConfigType = None,
        loss_heatmap: OptConfigType = None,
        loss_offset: OptConfigType = None,
        loss_center: OptConfigType = None,
        train_cfg: OptConfigType = None,
        test_cfg: OptConfigType = None,
        init_cfg: OptMultiConfig = None,
    ) -> None:
        super().__init__(init_cfg or {"type": "Normal", "layer": "Conv2d", "std": 0.01})
        self.layout = MatrixLayout.build(layout)
        self.num_classes = num_classes
        self.center_scale = center_scale
        self.heatmap_prior = heatmap_prior
        self.train_cfg = train_cfg
        self.test_cfg = test_cfg
        self.loss_heatmap = MODELS.build(loss_heatmap or {"type": "mmdet.LogitGaussianFocalLoss"})
        self.loss_offset = MODELS.build(loss_offset or {"type": "mmdet.SmoothL1Loss"})
        self.loss_center = MODELS.build(
            loss_center or {"type": "mmdet.SmoothL1Loss", "loss_weight": 0.1}
        )
        tower = partial(
            Tower,
            in_channels,
            feat_channels,
            depth=stacked_convs,
            num_layers=len(self.layout),
            norm_cfg=norm_cfg,
            act_cfg=act_cfg or {"type": "ReLU", "inplace": True},
        )
        self.heatmap = nn.ModuleDict({corner: tower(num_classes) for corner in _CORNERS})
        self.offset = nn.ModuleDict({corner: tower(2) for corner in _CORNERS})
        self.center = nn.ModuleDict({corner: tower(2) for corner in _CORNERS})

    def init_weights(self) -> None:
        super().init_weights()
        # Starting at the size of a typical box keeps the centre outputs clear of their ReLU.
        typical = sum(self.layout.base_range) / (4 * self.layout.base_stride * self.center_scale)
        prior = bias_init_with_prob(self.heatmap_prior)
        for towers, bias in ((self.heatmap, prior), (self.offset, 0.0), (self.center, typical)):
            for tower in towers.values():
                normal_init(tower.output.conv, std=0.01, bias=bias)

    def forward(self, x: Maps) -> tuple[Maps, ...]:
        """Compute every tower everywhere.

        Returns:
            Six lists of one (B, C, H, W) map per layer: the top-left and bottom-right heatmap
            logits, then the two offsets, then the two centre outputs. Channels are (x, y).
        """
        heatmaps = [tower(x) for tower in self.heatmap.values()]
        offsets = [tower(x) for tower in self.offset.values()]
        centers = [[m.relu() for m in tower(x)] for tower in self.center.values()]
        return (*heatmaps, *offsets, *centers)

    def loss(self, x: Maps, batch_data_samples: SampleList) -> dict[str, Tensor]:
        instances, crowds, _ = unpack_gt_instances(batch_data_samples)
        return self._loss(*self._lazy_outputs(x), instances, crowds)

    def loss_by_feat(
        self,
        tl_heatmaps: Maps,
        br_heatmaps: Maps,
        tl_offsets: Maps,
        br_offsets: Maps,
        tl_centers: Maps,
        br_centers: Maps,
        batch_gt_instances: InstanceList,
        batch_img_metas: list[dict],
        batch_gt_instances_ignore: OptInstanceList = None,
    ) -> dict[str, Tensor]:
        """Compute the losses from the outputs of ``forward``."""
        outputs = self._given_outputs(
            tl_heatmaps, br_heatmaps, tl_offsets, br_offsets, tl_centers, br_centers
        )
        return self._loss(*outputs, batch_gt_instances, batch_gt_instances_ignore or [])

    def predict(
        self, x: Maps, batch_data_samples: SampleList, rescale: bool = False
    ) -> InstanceList:
        metas = [sample.metainfo for sample in batch_data_samples]
        return self.finish(self.candidates(x), metas, rescale)

    def predict_by_feat(
        self, *maps: Maps, batch_img_metas: list[dict], rescale: bool = False
    ) -> InstanceList:
        """Decode the outputs of ``forward``."""
        return self.finish(self._decode(*self._given_outputs(*maps)), batch_img_metas, rescale)

    def candidates(self, x: Maps) -> Candidates:
        """Return the matched pairs of corners, before suppression."""
        return self._decode(*self._lazy_outputs(x))

    def finish(self, candidates: Candidates, metas: list[dict], rescale: bool) -> InstanceList:
        """Turn candidates, perhaps from several views of each image, into detections."""
        return to_detections(candidates, metas, self._decoding, rescale)

    @property
    def _decoding(self) -> dict:
        return _DEFAULT_TEST_CFG | dict(self.test_cfg or {})

    def _lazy_outputs(self, x: Maps) -> tuple[CellGrid, list[Maps], list[Regressor]]:
        grid = CellGrid.of(x, self.layout.strides)
        regressors: list[Regressor] = [
            partial(read_towers, (self.offset[corner], self.center[corner]), x, grid)
            for corner in _CORNERS
        ]
        return grid, [tower(x) for tower in self.heatmap.values()], regressors

    def _given_outputs(self, *maps: Maps) -> tuple[CellGrid, list[Maps], list[Regressor]]:
        def read(outputs: Sequence[Maps], cells: Tensor) -> list[Tensor]:
            return [flatten_cells(output)[cells] for output in outputs]

        regressors: list[Regressor] = [partial(read, maps[2::2]), partial(read, maps[3::2])]
        return CellGrid.of(maps[0], self.layout.strides), list(maps[:2]), regressors

    def _loss(
        self,
        grid: CellGrid,
        heatmaps: list[Maps],
        regressors: list[Regressor],
        instances: InstanceList,
        crowds: InstanceList,
    ) -> dict[str, Tensor]:
        boxes = assign_boxes(instances, self.layout, grid)
        crowded = crowd_mask(crowds, grid, self.num_classes)
        points = grid.nearest(boxes.layer[:, None], boxes.corners)
        targets = [
            draw_heatmap(boxes, point, grid, len(instances), self.num_classes)
            for point in points.unbind(1)
        ]
        num_peaks = (targets[0] == 1).sum().clamp(min=1)
        num_boxes = max(len(points), 1)
        half_size = boxes.size / (2 * self.center_scale)

        def losses(corner: int) -> Tensor:
            target, point = targets[corner], points[:, corner]
            weight = None if crowded is None else ~crowded | (target == 1)
            logits = flatten_cells(heatmaps[corner])
            offset, center = regressors[corner](grid.number(boxes.image, boxes.layer, point))
            shift = boxes.corners[:, corner] - point
            return torch.stack(
                [
                    self.loss_heatmap(logits, target, weight, avg_factor=num_peaks),
                    self.loss_offset(offset.float(), shift, avg_factor=num_boxes),
                    self.loss_center(center.float().relu(), half_size, avg_factor=num_boxes),
                ]
            )

        names = ("loss_heatmap", "loss_offset", "loss_center")
        return dict(zip(names, losses(0) + losses(1), strict=True))

    def _decode(
        self, grid: CellGrid, heatmaps: list[Maps], regressors: list[Regressor]
    ) -> Candidates:
        cfg = self._decoding
        tl, br = (find_peaks(maps, grid, cfg["corners_per_layer"]) for maps in heatmaps)
        first, second = possible_pairs(
            tl, br, grid, self.layout, self.num_classes, cfg["score_thr"]
        )
        tl_point, tl_half = self._regress(tl, first, grid, regressors[0])
        br_point, br_half = self._regress(br, second, grid, regressors[1])
        agree = centers_agree(
            br_point - tl_point, tl_half, br_half, cfg["size_tolerance"], cfg["center_tolerance"]
        ).nonzero()[:, 0]
        tl, br = tl.take(first[agree]), br.take(second[agree])
        boxes = torch.cat([tl_point[agree], br_point[agree]], 1) * grid.scales[tl.layer].repeat(
            1, 2
        )
        scores = torch.stack([tl.score, br.score], 1)
        pairs = Candidates(tl.image, boxes, scores.mean(1), tl.label, scores)
        # The tolerance keeps rounding from losing a box that lies on the edge of a range.
        takers = self.layout.assign((boxes[:, 2:] - boxes[:, :2]).flip(-1), tolerance=1e-3)
        fits = takers.gather(1, tl.layer[:, None])[:, 0]
        groups = tl.image * len(self.layout) + tl.layer
        pairs = pairs.take(fits).best(groups[fits], cfg["pairs_per_layer"])
        return pairs.best(pairs.image, cfg["nms_pre"])

    def _regress(
        self, peaks: Peaks, index: Tensor, grid: CellGrid, regressor: Regressor
    ) -> tuple[Tensor, Tensor]:
        """Return the corners of ``peaks[index]`` and their distances to the centre, in cells."""
        offset, center = regressor(grid.number(peaks.image, peaks.layer, peaks.point)[index])
        return peaks.point[index] + offset.float(), center.float().relu() * self.center_scale
