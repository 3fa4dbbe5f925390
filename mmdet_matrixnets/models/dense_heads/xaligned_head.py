"""A light head for a matrix, with one tower and task-aligned assignment."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.structures.bbox import bbox_overlaps
from mmdet.utils import ConfigType, OptConfigType, reduce_mean
from mmengine.model import BaseModule
from torch import Tensor, nn

from ...matrix import MatrixLayout
from ..decoding import ALIGNED
from ..layers import SIEVE, CellGrid, Sieve, flatten_cells
from ..layers.packing import packing_of
from ..task_modules.candidates import Candidates
from ..task_modules.peaks import find_peaks
from ..task_modules.task_alignment import align, nearby_cells
from .candidate_head import CandidateHead, Maps

# The distances from a cell to a side, in cells, over which the head spreads its belief. They are
# dense near 0 for thin boxes, and negative for a box that lies between two cells.
_BINS = (-1, -0.4, 0, 0.35, 0.7, 1.1, 1.5, 2, 2.6, 3.3, 4.2, 5.4, 7, 9, 12, 16)
_PRIOR = 0.0005
_LOSS_WEIGHTS = {"loss_cls": 1.0, "loss_bbox": 5.0, "loss_dfl": 1.0}


@MODELS.register_module()
class XAlignedHead(CandidateHead, BaseModule):
    """Scores and boxes from one shared tower, which runs once over all layers packed into one map.

    Boxes are distributions over distances, as in GFL, and are computed only at the cells that are
    read. A training box may reach beyond its image, as one does that a crop has cut. Such a side
    only has to be predicted at or beyond the border, so the cut is never learnt as an end.

    Args:
        layout: The layers that the neck outputs. The detector passes its own.
        stacked_convs: The depth of the tower.
        train_cfg: ``layers`` and ``radius`` say how many layers, and how many cells around a box's
            centre on each, compete for it. The best ``topk`` learn it.
    """

    default_test_cfg = ALIGNED

    def __init__(
        self,
        layout: MatrixLayout | ConfigType,
        num_classes: int,
        in_channels: int,
        stacked_convs: int = 2,
        train_cfg: OptConfigType = None,
        test_cfg: OptConfigType = None,
    ) -> None:
        super().__init__()
        self.layout = MatrixLayout.build(layout)
        self.num_classes = num_classes
        self.train_cfg = {"layers": 4, "radius": 2, "topk": 10, **(train_cfg or {})}
        self.test_cfg = test_cfg
        block: Any = {"padding": 1, "norm_cfg": {"type": "BN"}, "act_cfg": {"type": "SiLU"}}
        self.tower = nn.Sequential(
            *(ConvModule(in_channels, in_channels, 3, **block) for _ in range(stacked_convs))
        )
        self.classifier = nn.Conv2d(in_channels, num_classes, 1)
        self.regressor = nn.Sequential(
            nn.Linear(in_channels, in_channels), nn.SiLU(), nn.Linear(in_channels, 4 * len(_BINS))
        )
        self.bins: Tensor
        self.register_buffer("bins", torch.tensor(_BINS), persistent=False)
        with torch.no_grad():
            nn.init.normal_(self.classifier.weight, std=0.01)
            nn.init.constant_(self.classifier.bias, math.log(_PRIOR))  # type: ignore[arg-type]
            # Each cell starts with the box that its layer is meant for.
            usual = math.sqrt(math.prod(self.layout.base_cells)) / 2
            self.regressor.get_parameter("2.bias").copy_(-(self.bins - usual).abs().repeat(4) / 2)

    def forward(self, x: Maps) -> tuple[Maps, Maps]:
        """Return each layer's logits, and the features from which its boxes are computed."""
        features = self.features(x)
        return [self.classifier(layer) for layer in features], features

    def features(self, x: Maps) -> Maps:
        return [self.tower(layer) for layer in x]

    def loss(self, x: Maps, batch_data_samples: SampleList) -> dict[str, Tensor]:
        grid = CellGrid.of(x, self.layout.strides)
        logits, features = self._packed(x, grid)
        image, labels, truth, is_cut = visible_boxes(batch_data_samples, logits.device)
        cfg, truth, is_cut = self.train_cfg, truth[:, None], is_cut[:, None]
        with torch.no_grad():
            cells, is_allowed = nearby_cells(
                truth[:, 0], image, grid, self.layout, cfg["layers"], cfg["radius"]
            )
            boxes = _stop_at_cuts(self._regress(features, grid, cells)[1], truth, is_cut)
            ious = bbox_overlaps(boxes, truth.expand_as(boxes), is_aligned=True)
            scores = logits[cells, labels[:, None]].sigmoid()
            cells, quality = align(cells, is_allowed, scores, ious, len(logits), cfg["topk"])
            entries = (cells * self.num_classes + labels[:, None]).flatten()
            targets = logits.new_zeros(logits.numel())
            targets.scatter_reduce_(0, entries, quality.flatten(), "amax")
            weights = _outside_ignored(batch_data_samples, grid, targets.view_as(logits))

        beliefs, boxes = self._regress(features, grid, cells)
        boxes = _stop_at_cuts(boxes, truth, is_cut)
        gious = bbox_overlaps(boxes, truth.expand_as(boxes), "giou", is_aligned=True)
        by_side = self._distribution_loss(beliefs, truth, grid, cells) * ~is_cut
        sums = {
            "loss_cls": F.binary_cross_entropy_with_logits(
                logits, targets.view_as(logits), weights, reduction="sum"
            ),
            "loss_bbox": ((1 - gious) * quality).sum(),
            "loss_dfl": (by_side.mean(-1) * quality).sum(),
        }
        count = reduce_mean(quality.sum()).clamp(min=1)
        return {name: _LOSS_WEIGHTS[name] * total / count for name, total in sums.items()}

    def candidates(self, x: Maps) -> Candidates:
        grid = CellGrid.of(x, self.layout.strides)
        return self._decode(*self._packed(x, grid), grid)

    def candidates_by_feat(self, *maps: Maps, sieve: Sieve = SIEVE) -> Candidates:
        grid = CellGrid.of(maps[0], self.layout.strides, sieve)
        return self._decode(flatten_cells(maps[0]), flatten_cells(maps[1]), grid)

    def candidates_of_band(self, layer: int, corner: tuple[int, int], cells: Tensor) -> Candidates:
        """Decode a part of one layer's :meth:`features`, whose first cell is at (y, x)."""
        strides, rows = self.layout.strides[layer], flatten_cells([cells])
        grid = CellGrid([(cells.shape[2], cells.shape[3])], [strides], cells.device)
        found = self._decode(self._classify(rows), rows, grid)
        shift = [corner[1] * strides[1], corner[0] * strides[0]]
        return found._replace(boxes=found.boxes + found.boxes.new_tensor(shift * 2))

    def _packed(self, x: Maps, grid: CellGrid) -> tuple[Tensor, Tensor]:
        """Return what ``forward`` does, as (B * M, C) rows."""
        packing = packing_of(grid)
        packed = packing.pack(flatten_cells(x))
        for depth, block in enumerate(self.tower):
            packed = block(packed * ~packing.gaps if depth else packed)
        features = packing.unpack(packed)
        return self._classify(features), features

    def _classify(self, features: Tensor) -> Tensor:
        weight, bias = self.classifier.weight.flatten(1), self.classifier.bias
        if self.training:
            return F.linear(features, weight, bias).float()
        with torch.autocast(features.device.type, enabled=False):  # Rounded scores would tie.
            return F.linear(features.float(), weight, bias)

    def _decode(self, logits: Tensor, features: Tensor, grid: CellGrid) -> Candidates:
        cfg, one_map = self.decoding, logits.unflatten(0, (-1, grid.size, 1)).movedim(-1, 1)
        peaks = find_peaks([one_map], grid, cfg["nms_pre"], cfg["score_thr"])
        boxes = self._regress(features, grid, peaks.cell)[1]
        return Candidates.of(peaks.image, boxes, peaks.score, peaks.channel)

    def _regress(self, features: Tensor, grid: CellGrid, cells: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (..., 4, bins) logits of the distances, and the (..., 4) boxes in pixels."""
        rows = features.index_select(0, cells.flatten()).view(*cells.shape, features.shape[1])
        beliefs = self.regressor(rows).float().unflatten(-1, (4, len(_BINS)))
        distances = (beliefs.softmax(-1) * self.bins).sum(-1)
        point, scale = _places(grid, cells)
        corners = [(point - distances[..., :2]) * scale, (point + distances[..., 2:]) * scale]
        return beliefs, torch.cat(corners, -1)

    def _distribution_loss(
        self, beliefs: Tensor, truth: Tensor, grid: CellGrid, cells: Tensor
    ) -> Tensor:
        """Return each side's cross-entropy with the two bins whose mean is the true distance."""
        point, scale = _places(grid, cells)
        distances = torch.cat([point - truth[..., :2] / scale, truth[..., 2:] / scale - point], -1)
        distances = distances.clamp(_BINS[0], _BINS[-1])[..., None]
        upper = torch.bucketize(distances, self.bins).clamp(min=1)
        share = (distances - self.bins[upper - 1]) / (self.bins[upper] - self.bins[upper - 1])
        chances = beliefs.log_softmax(-1)
        return -torch.lerp(chances.gather(-1, upper - 1), chances.gather(-1, upper), share)[..., 0]


def _places(grid: CellGrid, cells: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cells' (..., 2) points, and their layers' strides along x and y."""
    within = cells % grid.size
    return grid.point[within], grid.scales[grid.layer[within]]


def visible_boxes(samples: SampleList, device: torch.device) -> tuple[Tensor, ...]:
    """Return the image, label and clipped corners of all G boxes, and which sides were cut."""
    parts = [sample.gt_instances for sample in samples]
    rows = [(i, *s.img_shape[1::-1]) for i, s in enumerate(samples) for _ in range(len(parts[i]))]
    frames = torch.tensor(rows, dtype=torch.long).view(-1, 3).to(device, non_blocking=True)
    whole = torch.cat([part.bboxes for part in parts]).float()
    visible = whole.clamp(min=0).minimum(frames[:, 1:].repeat(1, 2))
    # A label that ends on its image's border may have been rounded past it.
    is_cut = (visible - whole).abs() > 1
    return frames[:, 0], torch.cat([part.labels for part in parts]), visible, is_cut


def _stop_at_cuts(boxes: Tensor, truth: Tensor, is_cut: Tensor) -> Tensor:
    """Forgive a prediction for reaching beyond a side that was cut."""
    starts, ends = boxes[..., :2].maximum(truth[..., :2]), boxes[..., 2:].minimum(truth[..., 2:])
    return torch.cat([starts, ends], -1).where(is_cut, boxes)


def _outside_ignored(samples: SampleList, grid: CellGrid, targets: Tensor) -> Tensor | None:
    """Return weights that leave out the background inside crowds, or None without any."""
    crowds = [sample.get("ignored_instances", ()) for sample in samples]
    if not any(map(len, crowds)):
        return None
    points = (grid.point * grid.scales[grid.layer])[:, None]
    counts = targets.new_zeros(len(samples), grid.size, targets.shape[1])
    for image, crowd in enumerate(crowds):
        if len(crowd):
            inside = ((points >= crowd.bboxes[:, :2]) & (points <= crowd.bboxes[:, 2:])).all(-1)
            counts[image].index_add_(1, crowd.labels, inside.float())
    return ((counts.view_as(targets) == 0) | (targets > 0)).float()
