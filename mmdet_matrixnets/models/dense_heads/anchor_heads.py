"""RetinaNet's head and the region proposal network, on a matrix."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from mmdet.models.dense_heads import AnchorHead, RetinaHead, RPNHead
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.utils import ConfigType, InstanceList, OptConfigType
from torch import Tensor

from ...matrix import MatrixLayout
from ..decoding import RETINA
from ..layers import SIEVE, CellGrid, FadeIn, Sieve, flatten_cells, read_maps
from ..task_modules.candidates import Candidates, to_detections
from ..task_modules.peaks import find_peaks
from .candidate_head import Maps, Regressor
from .two_tower_head import TwoTowerHead


@MODELS.register_module()
class XRetinaHead(TwoTowerHead, RetinaHead):
    """``RetinaHead``, with the same weights, whose box tower runs only where it is read.

    Args:
        layout: The layers that the neck outputs. The detector passes its own.
        act_cfg: The towers' activation; ReLU by default.
        kwargs: The arguments of ``RetinaHead``, with a ``MatrixAnchorGenerator``. Any
            ``norm_cfg`` but ``CellNorm`` makes the box tower run dense.
    """

    output_names = ("retina_cls", "retina_reg")
    default_test_cfg = RETINA

    def _init_layers(self) -> None:
        self._build_towers(4, self.norm_cfg)

    def forward(self, x: Maps) -> tuple[Maps, Maps]:
        return self.cls_tower(x), self.reg_tower(x)

    def loss(self, x: Maps, batch_data_samples: SampleList) -> dict[str, Tensor]:
        anchors, labels, weights, targets, count = self._targets(x, batch_data_samples)
        logits = flatten_cells(self._classify(x)).float().view(-1, self.cls_out_channels)
        positive = (labels < self.num_classes).nonzero()[:, 0]
        boxes = _read_deltas(self, partial(self._read_boxes, x), positive)
        if self.reg_decoded_bbox:
            boxes = self.bbox_coder.decode(anchors[positive % len(anchors)], boxes)
        return {
            "loss_cls": self.loss_cls(logits, labels, weights, avg_factor=count),
            "loss_bbox": self.loss_bbox(boxes, targets[positive], avg_factor=count),
        }

    def candidates(self, x: Maps) -> Candidates:
        return decode_anchors(self, self._classify(x), partial(self._read_boxes, x), self.decoding)

    def candidates_by_feat(self, *maps: Maps, sieve: Sieve = SIEVE) -> Candidates:
        return decode_anchors(self, maps[0], partial(read_maps, maps[1:]), self.decoding, sieve)


@MODELS.register_module()
class XRPNHead(RPNHead):
    """``RPNHead`` that suppresses duplicates across layers, not only within each.

    Several layers of a matrix see each object, and their copies would fill the proposals.

    Args:
        layout: The layers that the neck outputs. The detector passes its own.
        fade_in: The steps of training over which the scores off the diagonal come to count.
        suppress_by_level: Suppress only among the layers whose cells are nearest in area to those
            of one level of the pyramid. On the diagonal alone, that is what ``RPNHead`` does.
        kwargs: The arguments of ``RPNHead``, with a ``MatrixAnchorGenerator``.
    """

    def __init__(
        self,
        layout: MatrixLayout | ConfigType | None = None,
        fade_in: int = 0,
        suppress_by_level: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not self.use_sigmoid_cls:
            raise ValueError("XRPNHead needs a sigmoid loss_cls")
        matrix = MatrixLayout.build(layout or {})
        self.fade = FadeIn(matrix, fade_in) if fade_in else None
        levels = torch.tensor(matrix.layers).sum(1) // 2
        self.register_buffer("levels", levels if suppress_by_level else None, persistent=False)

    def loss_by_feat(self, *args: Any, **kwargs: Any) -> dict:
        if self.fade:
            self.fade.advance()
        return super().loss_by_feat(*args, **kwargs)

    @torch.no_grad()
    def predict_by_feat(
        self,
        cls_scores: Maps,
        bbox_preds: Maps,
        *,
        batch_img_metas: list[dict],
        cfg: OptConfigType = None,
        rescale: bool = False,
    ) -> InstanceList:
        settings = cfg or self.test_cfg
        proposals = decode_anchors(self, cls_scores, partial(read_maps, [bbox_preds]), settings)
        return to_detections(proposals, batch_img_metas, settings, rescale)


def decode_anchors(
    head: AnchorHead,
    logits: Maps,
    regressor: Regressor,
    cfg: Mapping[str, Any],
    sieve: Sieve = SIEVE,
) -> Candidates:
    """Decode each layer's ``nms_pre`` best pairs of an anchor and a class."""
    grid = CellGrid.of(logits, tuple((y, x) for x, y in head.prior_generator.strides), sieve)
    fade, levels = getattr(head, "fade", None), getattr(head, "levels", None)
    peaks = find_peaks(logits, grid, cfg["nms_pre"], cfg.get("score_thr", 0), fade=fade)
    shape, label = peaks.channel // head.cls_out_channels, peaks.channel % head.cls_out_channels
    if levels is not None:  # Suppression keeps labels apart.
        label = levels[peaks.layer]
    base = torch.stack(head.prior_generator.base_anchors).to(grid.scales)
    anchors = base[peaks.layer, shape] + (peaks.point * grid.scales[peaks.layer]).repeat(1, 2)
    deltas = _read_deltas(head, regressor, peaks.cell * head.num_base_priors + shape)
    return Candidates.of(peaks.image, head.bbox_coder.decode(anchors, deltas), peaks.score, label)


def _read_deltas(head: AnchorHead, regressor: Regressor, anchors: Tensor) -> Tensor:
    """Return the (N, 4) box outputs of anchors that are numbered by cell, then by shape."""
    (rows,) = regressor(anchors // head.num_base_priors)
    row = torch.arange(len(anchors), device=anchors.device)
    return rows.unflatten(1, (head.num_base_priors, 4))[row, anchors % head.num_base_priors]
