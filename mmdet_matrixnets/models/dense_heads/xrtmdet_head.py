"""The head of RTMDet (Lyu et al., 2022), on a matrix."""

from typing import Any

import torch
from mmdet.models.dense_heads import RTMDetSepBNHead
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmdet.structures.bbox import get_box_tensor
from mmdet.utils import ConfigType, reduce_mean
from mmengine.model import bias_init_with_prob, normal_init
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ...matrix import MatrixLayout
from ..decoding import RTMDET
from ..layers import SIEVE, CellGrid, FadeIn, SharedConv, Sieve, flatten_cells
from ..task_modules.candidates import Candidates
from ..task_modules.ground_truth import within_images
from ..task_modules.peaks import find_peaks
from .candidate_head import CandidateHead, Maps


@MODELS.register_module()
class XRTMDetHead(CandidateHead, RTMDetSepBNHead):
    """``RTMDetSepBNHead`` with distances in each layer's own cells.

    All layers share the hidden convolutions, and each has its own norms. A layer has the output
    convolutions of the pyramid's level that it is made from.

    Args:
        layout: The layers that the neck outputs. The detector passes its own.
        fade_in: The steps of training over which the scores off the diagonal come to count.
        kwargs: The arguments of ``RTMDetSepBNHead``, with a ``MatrixPointGenerator``.
    """

    default_test_cfg = RTMDET

    def __init__(self, layout: MatrixLayout | ConfigType, fade_in: int = 0, **kwargs: Any) -> None:
        self.layout = MatrixLayout.build(layout)
        super().__init__(**{"with_objectness": False, **kwargs})
        if self.with_objectness or self.use_depthwise or not self.share_conv:
            raise ValueError("XRTMDetHead needs share_conv, and no objectness or depthwise convs")
        self.fade = FadeIn(self.layout, fade_in) if fade_in else None

    def _init_layers(self) -> None:
        widths = [self.in_channels] + [self.feat_channels] * self.stacked_convs
        block = {"num_layers": len(self.layout), "norm_cfg": self.norm_cfg, "act_cfg": self.act_cfg}
        self.cls_convs, self.reg_convs = (
            nn.ModuleList(SharedConv(width, self.feat_channels, **block) for width in widths[:-1])
            for _ in range(2)
        )
        size, levels = self.pred_kernel_size, max(map(min, self.layout.layers))
        self.rtm_cls, self.rtm_reg = (
            nn.ModuleList(nn.Conv2d(widths[-1], out, size, 1, size // 2) for _ in range(levels))
            for out in (self.cls_out_channels, 4)
        )

    def init_weights(self) -> None:
        for name, module in self.named_modules():
            if isinstance(module, nn.Conv2d):
                bias = bias_init_with_prob(0.01) if name.startswith("rtm_cls") else 0
                normal_init(module, std=0.01, bias=bias)

    def forward(self, x: Maps) -> tuple[Maps, Maps]:
        """Return each layer's logits, and its distances in cells, as logs if ``exp_on_reg``."""
        logits = self._run(self.cls_convs, self.rtm_cls, x)
        return logits, self._run(self.reg_convs, self.rtm_reg, x)

    def loss(self, x: Maps, batch_data_samples: SampleList) -> dict[str, Tensor]:
        grid, samples = CellGrid.of(x, self.layout.strides), batch_data_samples
        priors = torch.cat(
            self.prior_generator.grid_priors(grid.shapes, device=x[0].device, with_stride=True)
        )
        logits, outputs = (
            flatten_cells(maps).float().unflatten(0, (len(samples), -1)) for maps in self(x)
        )
        boxes = self._boxes(outputs, priors[:, :2], priors[:, 2:])
        with torch.no_grad():
            images = zip(logits, boxes, samples, strict=True)
            targets = zip(*(self._targets(priors, *image) for image in images), strict=True)
            labels, quality, truth = map(torch.cat, targets)
        weights = within_images([sample.metainfo for sample in samples], grid).flatten().float()
        positive = (labels < self.num_classes).nonzero()[:, 0]
        count = reduce_mean(quality.sum()).clamp(min=1)
        if self.fade:
            self.fade.advance()
        return {
            "loss_cls": self.loss_cls(
                logits.flatten(0, 1), (labels, quality), weights, avg_factor=count
            ),
            "loss_bbox": self.loss_bbox(
                boxes.flatten(0, 1)[positive],
                truth[positive],
                quality[positive, None].expand(-1, 4),
                avg_factor=count,
            ),
        }

    def candidates(self, x: Maps) -> Candidates:
        return self.candidates_by_feat(*self(x))

    def candidates_by_feat(self, *maps: Maps, sieve: Sieve = SIEVE) -> Candidates:
        grid, cfg = CellGrid.of(maps[0], self.layout.strides, sieve), self.decoding
        peaks = find_peaks(maps[0], grid, cfg["nms_pre"], cfg["score_thr"], fade=self.fade)
        outputs, strides = flatten_cells(maps[1])[peaks.cell].float(), grid.scales[peaks.layer]
        points = (peaks.point + self.prior_generator.offset) * strides
        boxes = self._boxes(outputs, points, strides)
        return Candidates.of(peaks.image, boxes, peaks.score, peaks.channel)

    def _run(self, hidden: nn.ModuleList, outputs: nn.ModuleList, maps: Maps) -> Maps:
        results = []
        for index, (layer, x) in enumerate(zip(self.layout.layers, maps, strict=True)):
            for conv in hidden:
                x = conv(x, index)
            results.append(outputs[min(layer) - 1](x))
        return results

    def _boxes(self, outputs: Tensor, points: Tensor, strides: Tensor) -> Tensor:
        before, after = (outputs.exp() if self.exp_on_reg else outputs).split(2, -1)
        return torch.cat([points - before * strides, points + after * strides], -1)

    def _targets(
        self, priors: Tensor, logits: Tensor, boxes: Tensor, sample: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the label, the score and the box that each point of an image is to learn."""
        objects = sample.gt_instances
        result = self.assigner.assign(
            InstanceData(priors=priors, scores=logits, bboxes=boxes), objects
        )
        truth = torch.cat([boxes.new_zeros(1, 4), get_box_tensor(objects.bboxes)])
        is_positive = result.gt_inds > 0
        return (
            result.labels.where(is_positive, self.num_classes),
            result.max_overlaps.where(is_positive, 0),
            truth[result.gt_inds],
        )
