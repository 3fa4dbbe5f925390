"""The head of x-CornerNet, the paper's Corners-xNet."""

from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.utils import OptConfigType
from torch import Tensor

from ..decoding import CORNERS
from ..task_modules.candidates import Candidates
from ..task_modules.corner_matching import Corners, centers_agree, layers_take, possible_pairs
from ..task_modules.keypoint_targets import Assignments
from ..task_modules.peaks import Peaks, find_peaks
from .candidate_head import Maps, Regressor
from .keypoint_head import KeypointHead, Outputs


@MODELS.register_module()
class XCornerHead(KeypointHead):
    """Find top-left and bottom-right corners, and pair those that point at the same centre.

    Each corner regresses its offset from its cell, and its distance to the centre of the box.

    Args:
        center_scale: The centre towers predict that distance in units of this many cells.
        loss_offset: Smooth L1 by default.
        loss_center: Smooth L1 with weight 0.1 by default.
        kwargs: The arguments of :class:`KeypointHead`.
    """

    keypoints = ("tl", "br")
    regressions = ("offset", "center")
    default_test_cfg = CORNERS

    def __init__(
        self,
        *args: Any,
        center_scale: float = 4.0,
        loss_offset: OptConfigType = None,
        loss_center: OptConfigType = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.center_scale = center_scale
        self.loss_offset = MODELS.build(loss_offset or {"type": "SmoothL1Loss"})
        self.loss_center = MODELS.build(loss_center or {"type": "SmoothL1Loss", "loss_weight": 0.1})

    def forward(self, x: Maps) -> tuple[Maps, ...]:
        """Return the two heatmaps, the two offsets, and the two centres after their ReLU."""
        maps = super().forward(x)
        return (*maps[:4], *([center.relu() for center in centers] for centers in maps[4:]))

    def initial_biases(self) -> dict[str, float]:
        # Starting at the size of a typical box keeps the centre outputs clear of their ReLU.
        return {"center": sum(self.layout.base_cells) / (4 * self.center_scale)}

    def locate(self, boxes: Assignments) -> Tensor:
        return boxes.corners

    def regression_losses(
        self, boxes: Assignments, points: Tensor, predictions: list[list[Tensor]]
    ) -> dict[str, Tensor]:
        offset, center = (torch.stack(corners, 1) for corners in zip(*predictions, strict=True))
        half_size = (boxes.size / (2 * self.center_scale))[:, None].expand_as(center)
        count = max(len(points), 1)
        return {
            "loss_offset": self.loss_offset(offset, boxes.corners - points, avg_factor=count),
            "loss_center": self.loss_center(center.relu(), half_size, avg_factor=count),
        }

    def decode(self, outputs: Outputs) -> Candidates:
        cfg, grid = self.decoding, outputs.grid
        images, layers = outputs.batch_size, len(self.layout)
        tl, br = (
            find_peaks(logits, grid, cfg["peaks_per_layer"], local_maxima=True)
            for logits in outputs.heatmaps
        )
        scores, first, second = possible_pairs(tl, br, images, grid, self.layout, cfg["score_thr"])
        start = self._regress(tl, first, outputs.regressors[0])
        end = self._regress(br, second, outputs.regressors[1])
        agree = centers_agree(start, end, cfg["size_tolerance"], cfg["center_tolerance"])
        layer = tl.layer[first]
        fits = layers_take(layer, start.point, end.point, grid, self.layout)
        scores, a, b = grid.sieve.best_pairs(
            scores.where(agree & fits, -torch.inf),
            tl.image[first] * layers + layer,
            images * layers,
            cfg["pairs_per_layer"],
        )
        tl, br = tl.take(first.flatten()[a]), br.take(second.flatten()[b])
        cells = torch.cat([start.point.reshape(-1, 2)[a], end.point.reshape(-1, 2)[b]], 1)
        boxes = cells * grid.scales[tl.layer].repeat(1, 2)
        pairs = Candidates(
            tl.image, boxes, scores, tl.channel, torch.stack([tl.score, br.score], 1)
        )
        return pairs.best(pairs.image, images, cfg["max_candidates"], grid.sieve)

    def _regress(self, peaks: Peaks, index: Tensor, regressor: Regressor) -> Corners:
        offset, center = regressor(peaks.cell[index])
        return Corners(peaks.point[index] + offset, center.relu() * self.center_scale)
