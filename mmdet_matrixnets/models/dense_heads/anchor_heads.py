"""RetinaNet's head and the region proposal network, on a matrix."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from mmdet.models.dense_heads import AnchorHead, RetinaHead, RPNHead
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.utils import ConfigType, InstanceList, OptConfigType, OptInstanceList
from torch import Tensor

from ...matrix import MatrixLayout
from ..decoding import RETINA
from ..layers import SIEVE, CellGrid, FadeIn, Sieve, flatten_cells, read_maps
from ..task_modules.anchor_generator import base_anchors
from ..task_modules.candidates import Candidates, to_detections
from ..task_modules.peaks import find_peaks
from .batched_anchor_head import BatchedAnchorHead, Targets
from .candidate_head import Maps, Regressor
from .two_tower_head import TwoTowerHead


@MODELS.register_module()
class XRetinaHead(TwoTowerHead, RetinaHead):
    """``RetinaHead``, with the same weights, whose box tower runs only where it is read.

    Args:
        layout: The layers that the neck outputs. The detector passes its own.
        act_cfg: The towers' activation; ReLU by default.
        kwargs: The arguments of ``RetinaHead``, with a ``MatrixAnchorGenerator``. Any
            ``norm_cfg`` but ``CellNorm`` makes the box tower run on whole maps.
    """

    output_names = ("retina_cls", "retina_reg")
    default_test_cfg = RETINA

    def _init_layers(self) -> None:
        self._build_towers(4, self.norm_cfg)

    def forward(self, x: Maps) -> tuple[Maps, Maps]:
        return self.cls_tower(x), self.reg_tower(x)

    def loss(self, x: Maps, batch_data_samples: SampleList) -> dict[str, Tensor]:
        targets = self._targets(x, batch_data_samples)
        loss_cls, loss_bbox = _losses(
            self, self._classify(x), partial(self._read_boxes, x), targets
        )
        return {"loss_cls": loss_cls, "loss_bbox": loss_bbox}

    def candidates(self, x: Maps) -> Candidates:
        return decode_anchors(self, self._classify(x), partial(self._read_boxes, x), self.decoding)

    def candidates_by_feat(self, *maps: Maps, sieve: Sieve = SIEVE) -> Candidates:
        return decode_anchors(self, maps[0], partial(read_maps, maps[1:]), self.decoding, sieve)


@MODELS.register_module()
class XRPNHead(BatchedAnchorHead, RPNHead):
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

    def loss_by_feat(
        self,
        cls_scores: Maps,
        bbox_preds: Maps,
        batch_gt_instances: InstanceList,
        batch_img_metas: list[dict],
        batch_gt_instances_ignore: OptInstanceList = None,
    ) -> dict[str, Tensor]:
        if self.fade:
            self.fade.advance()
        grid = _grid_of(self, cls_scores)
        targets = self.find_targets(
            grid, batch_gt_instances, batch_gt_instances_ignore, batch_img_metas
        )
        loss_cls, loss_bbox = _losses(self, cls_scores, partial(read_maps, [bbox_preds]), targets)
        return {"loss_rpn_cls": loss_cls, "loss_rpn_bbox": loss_bbox}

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
    grid = _grid_of(head, logits, sieve)
    fade, levels = getattr(head, "fade", None), getattr(head, "levels", None)
    peaks = find_peaks(logits, grid, cfg["nms_pre"], cfg.get("score_thr", 0), fade=fade)
    shape, label = peaks.channel // head.cls_out_channels, peaks.channel % head.cls_out_channels
    if levels is not None:  # Suppression keeps labels apart.
        label = levels[peaks.layer]
    base = base_anchors(head.prior_generator, grid.scales.device)
    anchors = base[peaks.layer, shape] + (peaks.point * grid.scales[peaks.layer]).repeat(1, 2)
    deltas = _read_deltas(head, regressor, peaks.cell * head.num_base_priors + shape)
    return Candidates.of(peaks.image, head.bbox_coder.decode(anchors, deltas), peaks.score, label)


def _grid_of(head: AnchorHead, maps: Maps, sieve: Sieve = SIEVE) -> CellGrid:
    return CellGrid.of(maps, tuple((y, x) for x, y in head.prior_generator.strides), sieve)


def _losses(
    head: AnchorHead, logits: Maps, regressor: Regressor, targets: Targets
) -> tuple[Tensor, Tensor]:
    """Return the losses of the classes and of the boxes."""
    rows = flatten_cells(logits).float().view(-1, head.cls_out_channels)
    boxes = _read_deltas(head, regressor, targets.positive)
    if head.reg_decoded_bbox:
        boxes = head.bbox_coder.decode(targets.anchors, boxes)
    return (
        head.loss_cls(rows, targets.labels, targets.weights, avg_factor=targets.avg_factor),
        head.loss_bbox(boxes, targets.boxes, avg_factor=targets.avg_factor),
    )


def _read_deltas(head: AnchorHead, regressor: Regressor, anchors: Tensor) -> Tensor:
    """Return the (N, 4) box outputs of anchors that are numbered by cell, then by shape."""
    (rows,) = regressor(anchors // head.num_base_priors)
    row = torch.arange(len(anchors), device=anchors.device)
    return rows.unflatten(1, (head.num_base_priors, 4))[row, anchors % head.num_base_priors]
