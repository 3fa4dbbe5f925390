"""The head of x-CornerNet-Lite, the paper's Centers-xNet."""

from typing import Any

import torch
from mmdet.registry import MODELS
from mmdet.utils import OptConfigType
from torch import Tensor

from ..decoding import CENTERS
from ..task_modules.candidates import Candidates
from ..task_modules.keypoint_targets import Assignments
from ..task_modules.peaks import find_peaks
from .keypoint_head import KeypointHead, Outputs


@MODELS.register_module()
class XCenterHead(KeypointHead):
    """Find the centres of boxes, and regress the distances from there to their two corners.

    A distance of ``d`` cells is predicted as ``(d - middle) / span``, where those describe half
    the base range in cells: 2.25 and 1.5 for 24 to 48 pixels at stride 8.

    Args:
        loss_corners: Smooth L1 with weight 0.5 by default.
        kwargs: The arguments of :class:`KeypointHead`.
    """

    keypoints = ("center",)
    regressions = ("to_tl", "to_br")
    default_test_cfg = CENTERS

    def __init__(self, *args: Any, loss_corners: OptConfigType = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.loss_corners = MODELS.build(
            loss_corners or {"type": "SmoothL1Loss", "loss_weight": 0.5}
        )
        low, high = self.layout.base_cells
        self._middle, self._span = (low + high) / 4, (high - low) / 2

    def locate(self, boxes: Assignments) -> Tensor:
        return boxes.corners.mean(1, keepdim=True)

    def regression_losses(
        self, boxes: Assignments, points: Tensor, predictions: list[list[Tensor]]
    ) -> dict[str, Tensor]:
        tl, br = (boxes.corners - points).unbind(1)
        target = (torch.cat([-tl, br], 1) - self._middle) / self._span
        count = max(len(points), 1)
        return {
            "loss_corners": self.loss_corners(
                torch.cat(predictions[0], 1), target, avg_factor=count
            )
        }

    def decode(self, outputs: Outputs) -> Candidates:
        cfg, grid = self.decoding, outputs.grid
        peaks = find_peaks(outputs.heatmaps[0], grid, cfg["peaks_per_layer"], cfg["score_thr"])
        to_tl, to_br = (t * self._span + self._middle for t in outputs.regressors[0](peaks.cell))
        cells = torch.cat([peaks.point - to_tl, peaks.point + to_br], 1)
        boxes = cells * grid.scales[peaks.layer].repeat(1, 2)
        upright = Candidates.of(peaks.image, boxes, peaks.score, peaks.channel).where(
            (to_tl + to_br >= 0).all(1)
        )
        return upright.best(upright.image, outputs.batch_size, cfg["max_candidates"], grid.sieve)
