"""A detector as one function of tensors, from an image's bytes to its detections."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models import (
    DetDataPreprocessor,
    RetinaHead,
    RPNHead,
    SingleRoIExtractor,
    SingleStageDetector,
    StandardRoIHead,
    TwoStageDetector,
)
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.task_modules import DeltaXYWHBBoxCoder
from torch import Tensor, nn

from ..compat.recast import undoing_recast
from ..datasets.transforms import CenterOnCanvas
from ..errors import InputError
from ..models import MatrixMaskDetector, MatrixRoIExtractor, MatrixRoIHead, XRPNHead
from ..models.decoding import STOCK_DENSE
from ..models.dense_heads.anchor_heads import decode_anchors
from ..models.dense_heads.candidate_head import CandidateHead, Maps
from ..models.layers import TiledConv2d, read_maps
from ..models.task_modules.candidates import Candidates, Frames, select
from ..ops import matrix_roi_align
from .fixed_sieve import FIXED_SIEVE
from .padding import Padding

_select = partial(select, sieve=FIXED_SIEVE)


class DetectionGraph(nn.Module):
    """Normalise, detect, decode and suppress, in shapes that the input's size alone decides.

    Args:
        model: One of this package's detectors, or one with MMDetection's anchor or R-CNN heads.
        canvas: The step of its pipeline that centres the picture, if it has one.
        score_thr: The least final score of a detection.
    """

    def __init__(
        self, model: Any, canvas: CenterOnCanvas | None = None, score_thr: float = 0.0
    ) -> None:
        super().__init__()
        if unknown := _parts_without_a_graph(model):
            raise InputError(
                f"cannot export {', '.join(unknown)}. Export knows this package's detectors, and "
                "MMDetection's RetinaNet, Faster R-CNN and Mask R-CNN; MMDeploy has others."
            )
        self.model = model
        self.canvas = canvas
        self.score_thr = score_thr
        self.output_names = ["boxes", "scores", "labels", *["masks"] * model.with_mask, "count"]

    def forward(self, image: Tensor, size: Tensor, original: Tensor) -> tuple[Tensor, ...]:
        x, used, offset = self._lay_out(image, size)
        scale = size / original.clamp(min=1)
        if self.canvas:  # It reports the longer side's factor for both.
            scale = (size.float().amax() / original.float().amax().clamp(min=1)).expand(2)
        frames = Frames(*(pair.flip(0).float()[None] for pair in (offset, size, scale)))
        model, padding = self.model, Padding(x.shape[2:], used)
        is_two_stage = isinstance(model, TwoStageDetector)
        head = model.rpn_head if is_two_stage else model.bbox_head
        # A runtime chooses its own algorithm for a plain convolution.
        with undoing_recast(model, TiledConv2d), padding.hidden_from(model, head):
            if is_two_stage:
                kept, masks = _two_stages(model, x, frames, padding)
            elif isinstance(model, MatrixMaskDetector):
                kept, masks = _boxes_and_masks(model, x, frames, padding)
            else:
                kept, masks = _one_stage(model, x, frames, used[1]), []
        found = (kept.scores > 0) & (kept.scores >= self.score_thr)
        return (
            kept.boxes.where(found[:, None], 0),
            kept.scores.where(found, 0),
            kept.labels.where(found, -1),
            *(mask.where(found[:, None, None], 0) for mask in masks),
            found.sum(),
        )

    def _lay_out(self, image: Tensor, size: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the model's input, the size that it would have, and the picture's offset in it."""
        preprocessor, canvas = self.model.data_preprocessor, self.canvas
        multiple = canvas.multiple if canvas else preprocessor.pad_size_divisor
        used = (size + (canvas.margin if canvas else 0) + multiple - 1) // multiple * multiple
        offset = used // 2 - size // 2 if canvas else torch.zeros_like(size)
        rows, columns = (torch.arange(image.shape[axis]) - offset[axis] for axis in (0, 1))
        inside = ((rows >= 0) & (rows < size[0]))[:, None] & (columns >= 0) & (columns < size[1])
        x = image.permute(2, 0, 1).float()
        if canvas:
            x = x.index_select(1, rows.clamp(min=0)).index_select(2, columns.clamp(min=0)) * inside
        if preprocessor._channel_conversion:
            x = x[[2, 1, 0]]
        if preprocessor._enable_normalize:
            x = (x - preprocessor.mean) / preprocessor.std
        return (x if canvas else x.where(inside, preprocessor.pad_value))[None], used, offset


def _parts_without_a_graph(model: Any) -> list[str]:
    def decodes_anchors(head: Any) -> bool:
        return (
            isinstance(head, RetinaHead)
            and head.use_sigmoid_cls
            and type(head.bbox_coder) is DeltaXYWHBBoxCoder
            and type(head).predict_by_feat is BaseDenseHead.predict_by_feat
            and type(head)._predict_by_feat_single is BaseDenseHead._predict_by_feat_single
        )

    def is_pooler(part: Any) -> bool:
        if type(part) is not SingleRoIExtractor:
            return type(part) is MatrixRoIExtractor
        return all(getattr(layer, "aligned", False) for layer in part.roi_layers)

    known = {model.data_preprocessor: type(model.data_preprocessor) is DetDataPreprocessor}
    if isinstance(model, SingleStageDetector):
        head = model.bbox_head
        known[head] = isinstance(head, CandidateHead) or decodes_anchors(head)
    elif isinstance(model, TwoStageDetector) and model.with_rpn:
        known[model.rpn_head] = type(model.rpn_head) in (RPNHead, XRPNHead)
        known[model.roi_head] = type(model.roi_head) in (StandardRoIHead, MatrixRoIHead)
        for name, part in model.roi_head.named_children():
            known[part] = is_pooler(part) if name.endswith("extractor") else name != "shared_head"
    else:
        known[model] = False
    return [type(part).__name__ for part, is_known in known.items() if not is_known]


def _one_stage(model: Any, x: Tensor, frames: Frames, width: Tensor) -> Candidates:
    head = model.bbox_head
    if not isinstance(head, CandidateHead):
        cfg = {**STOCK_DENSE, **head.test_cfg}
        return _select(_anchor_candidates(head, model.extract_feat(x), cfg), frames, cfg)
    if flips := getattr(model, "flips", False):
        x = torch.cat([x, x.index_select(3, (width - 1 - torch.arange(x.shape[3])).clamp(min=0))])
    candidates = head.candidates_by_feat(*model.bbox_head(model.extract_feat(x)), sieve=FIXED_SIEVE)
    return _select(candidates.unmirror(1, width) if flips else candidates, frames, head.decoding)


def _boxes_and_masks(
    model: MatrixMaskDetector, x: Tensor, frames: Frames, padding: Padding
) -> tuple[Candidates, list[Tensor]]:
    maps, head = model.extract_feat(x), model.bbox_head
    kept = _select(head.candidates_by_feat(*head(maps), sieve=FIXED_SIEVE), frames, head.decoding)
    rois = F.pad(kept.boxes * frames.scale.repeat(1, 2), (1, 0))
    logits = model.mask_logits([padding.replicated(maps[0])], rois)
    return kept, [mask_of_class(model.mask_head, logits, kept.labels)]


def _two_stages(
    model: Any, x: Tensor, frames: Frames, padding: Padding
) -> tuple[Candidates, list[Tensor]]:
    maps, head, cfg = model.extract_feat(x), model.roi_head, model.test_cfg
    proposals = _anchor_candidates(model.rpn_head, maps, cfg.rpn)
    if type(model.rpn_head) is RPNHead:  # It suppresses within each level.
        levels = torch.arange(len(proposals.labels)) // cfg.rpn.nms_pre
        proposals = proposals._replace(labels=levels)
    proposals = _select(proposals, frames._replace(scale=torch.ones(1, 2)), cfg.rpn)

    maps = [padding.replicated(m) for m in maps]
    logits, deltas = head.bbox_head(_pool(head.bbox_roi_extractor, maps, proposals.boxes))
    scores = logits.softmax(-1)[:, :-1]
    count, classes = scores.shape
    deltas = deltas.view(count, -1, 4).expand(count, classes, 4).flatten(0, 1)
    rois = proposals.boxes[:, None].expand(count, classes, 4).flatten(0, 1)
    boxes = head.bbox_head.bbox_coder.decode(rois, deltas)
    labels = torch.arange(classes).repeat(count)
    likely = (scores > cfg.rcnn.score_thr) & (proposals.scores[:, None] > 0)
    candidates = Candidates.of(torch.zeros_like(labels), boxes, scores.flatten(), labels)
    kept = _select(candidates.where(likely.flatten()), frames, {"min_bbox_size": -1, **cfg.rcnn})
    if not head.with_mask:
        return kept, []

    rois = kept.boxes * frames.scale.repeat(1, 2)
    logits = head.mask_head(_pool(head.mask_roi_extractor, maps, rois))
    return kept, [mask_of_class(head.mask_head, logits, kept.labels)]


def mask_of_class(head: Any, logits: Tensor, labels: Tensor) -> Tensor:
    """Turn a mask head's (N, classes, H, W) output into each detection's probabilities."""
    return logits[torch.arange(len(logits)), 0 if head.class_agnostic else labels].sigmoid()


def _anchor_candidates(head: Any, maps: Maps, cfg: Any) -> Candidates:
    logits, deltas = head(maps)
    return decode_anchors(head, logits, partial(read_maps, [deltas]), cfg, FIXED_SIEVE)


def _pool(extractor: Any, maps: Maps, boxes: Tensor) -> Tensor:
    rois = F.pad(boxes, (1, 0))
    if isinstance(extractor, MatrixRoIExtractor):
        return extractor(maps, rois)
    strides = [(stride, stride) for stride in extractor.featmap_strides]
    levels, layer = extractor.map_roi_levels(rois, len(strides)), extractor.roi_layers[0]
    options = layer.output_size, layer.sampling_ratio
    return matrix_roi_align(
        maps[: len(strides)], rois, levels, strides, *options, validate_indices=False
    )
