"""The head of Generalized Focal Loss (Li et al., 2020), on a matrix."""

from functools import partial
from typing import Any

import torch
from mmcv.cnn import Scale
from mmdet.models.dense_heads import GFLHead
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_overlaps
from mmdet.utils import ConfigType, OptConfigType, reduce_mean
from torch import Tensor, nn

from ...matrix import MatrixLayout
from ..decoding import GFL
from ..layers import SIEVE, CellGrid, Sieve, flatten_cells, read_maps
from ..task_modules.candidates import Candidates
from ..task_modules.peaks import find_peaks
from .candidate_head import Maps, Regressor
from .two_tower_head import TwoTowerHead


@MODELS.register_module()
class XGFLHead(TwoTowerHead, GFLHead):
    """``GFLHead`` with distances in each layer's own cells.

    Args:
        layout: The layers that the neck outputs. The detector passes its own.
        act_cfg: The towers' activation; ReLU by default.
        reg_norm_cfg: The box tower's norm, if not ``norm_cfg``. With ``CellNorm`` that tower runs
            only where it is read; with GroupNorm it needs whole maps.
        kwargs: The arguments of ``GFLHead``, with a ``MatrixAnchorGenerator``.
    """

    output_names = ("gfl_cls", "gfl_reg")
    default_test_cfg = GFL

    def __init__(
        self,
        layout: MatrixLayout | ConfigType,
        act_cfg: OptConfigType = None,
        reg_norm_cfg: OptConfigType = None,
        **kwargs: Any,
    ) -> None:
        self.reg_norm_cfg = reg_norm_cfg
        super().__init__(layout, act_cfg, **kwargs)
        if self.num_base_priors != 1:
            raise ValueError("XGFLHead needs one anchor per cell")

    def _init_layers(self) -> None:
        self._build_towers(4 * (self.reg_max + 1), self.reg_norm_cfg or self.norm_cfg)
        self.scales = nn.ModuleList(Scale(1.0) for _ in self.layout.layers)

    def forward(self, x: Maps) -> tuple[Maps, Maps]:
        boxes = zip(self.scales, self.reg_tower(x), strict=True)
        return self.cls_tower(x), [scale(y).float() for scale, y in boxes]

    def loss(self, x: Maps, batch_data_samples: SampleList) -> dict[str, Tensor]:
        labels, weights, cells, _, truth, count = self._targets(x, batch_data_samples)
        grid, logits = CellGrid.of(x, self.layout.strides), flatten_cells(self._classify(x)).float()
        bins, boxes = self._regress(partial(self._read_scaled, x, grid), grid, cells)
        point, scale = grid.point[cells % grid.size], grid.scales[grid.layer[cells % grid.size]]
        truth = truth / scale.repeat(1, 2)
        distances = self.bbox_coder.encode(point, truth, self.reg_max)
        quality = torch.zeros_like(weights)
        quality[cells] = bbox_overlaps(boxes.detach(), truth, is_aligned=True)
        trust = logits[cells].detach().amax(1).sigmoid()
        count, trusted = reduce_mean(torch.stack([torch.as_tensor(count).to(trust), trust.sum()]))
        trusted = trusted.clamp(min=1)
        return {
            "loss_cls": self.loss_cls(logits, (labels, quality), weights, avg_factor=count),
            "loss_bbox": self.loss_bbox(boxes, truth, avg_factor=trusted, weight=_by_side(trust)),
            "loss_dfl": self.loss_dfl(
                bins.flatten(0, 1),
                distances.flatten(),
                _by_side(trust).flatten(),
                avg_factor=4 * trusted,
            ),
        }

    def candidates(self, x: Maps) -> Candidates:
        grid = CellGrid.of(x, self.layout.strides)
        return self._decode(self._classify(x), partial(self._read_scaled, x, grid), grid)

    def candidates_by_feat(self, *maps: Maps, sieve: Sieve = SIEVE) -> Candidates:
        grid = CellGrid.of(maps[0], self.layout.strides, sieve)
        return self._decode(maps[0], partial(read_maps, maps[1:]), grid)

    def _encode(self, anchors: Tensor, boxes: Tensor) -> Tensor:
        return boxes

    def _decode(self, logits: Maps, regressor: Regressor, grid: CellGrid) -> Candidates:
        cfg = self.decoding
        peaks = find_peaks(logits, grid, cfg["nms_pre"], cfg["score_thr"], fade=self.fade)
        _, cells = self._regress(regressor, grid, peaks.cell)
        boxes = cells * grid.scales[peaks.layer].repeat(1, 2)
        return Candidates.of(peaks.image, boxes, peaks.score, peaks.channel)

    def _read_scaled(self, x: Maps, grid: CellGrid, cells: Tensor) -> list[Tensor]:
        """Return the box output of ``forward`` at these cells alone."""
        (rows,) = self._read_boxes(x, cells)
        scales = torch.stack([layer.get_parameter("scale") for layer in self.scales])
        return [rows * scales[grid.layer[cells % grid.size], None]]

    def _regress(
        self, regressor: Regressor, grid: CellGrid, cells: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the (N, 4, bins) logits of the distances, and the (N, 4) boxes, in cells."""
        bins = regressor(cells)[0].unflatten(1, (4, self.reg_max + 1))
        # GFL's own integral is a matrix product, which autocast would round to three digits.
        distances = (bins.softmax(-1) * self.integral.project).sum(-1)
        point = grid.point[cells % grid.size]
        return bins, torch.cat([point - distances[:, :2], point + distances[:, 2:]], 1)


def _by_side(weights: Tensor) -> Tensor:
    return weights[:, None].expand(-1, 4)
