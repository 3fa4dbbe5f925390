"""A detector as one function of tensors, from an image's bytes to its detections."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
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
from ..models import MatrixMaskDetector, MatrixRoIExtractor, MatrixRoIHead, XAlignedHead, XRPNHead
from ..models.decoding import STOCK_DENSE
from ..models.dense_heads.anchor_heads import decode_anchors
from ..models.dense_heads.candidate_head import CandidateHead, Maps
from ..models.layers import Sieve, read_maps
from ..models.speedups import FAST_CONVS
from ..models.streaming import LARGE_PIXELS
from ..models.task_modules.candidates import Candidates, Frames, select
from ..ops import matrix_roi_align
from .any_size import FREE_SIEVE, aligned_candidates
from .caps import caps_for, grown
from .fill import Fill
from .fixed_sieve import FIXED_SIEVE
from .onnx_ops import at_least_one, standard_ops
from .padding import Padding
from .pixels import normalized, padded_area, padded_input

# Gives the (R, classes, H, W) logits of the masks in (R, 5) RoIs.
type Segment = Callable[[Tensor], Tensor]


class DetectionGraph(nn.Module):
    """Normalise, detect, decode and suppress, with outputs of fixed shapes.

    Args:
        model: One of this package's detectors, or one with MMDetection's anchor or R-CNN heads.
        canvas: The step of its pipeline that centres the picture, if it has one.
        fill: The step that pads the picture, if it has one.
    """

    def __init__(
        self, model: Any, canvas: CenterOnCanvas | None = None, fill: Fill | None = None
    ) -> None:
        super().__init__()
        if unknown := _parts_without_a_graph(model):
            raise InputError(
                f"cannot export {', '.join(unknown)}. Export knows this package's detectors, and "
                "MMDetection's RetinaNet, Faster R-CNN and Mask R-CNN; MMDeploy has others."
            )
        self.model = model
        self.canvas, self.fill = canvas, fill
        self.output_names = ["boxes", "scores", "labels", *["masks"] * model.with_mask, "count"]

    def forward(
        self, score_thr: Tensor, image: Tensor, original: Tensor, size: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        """Take one picture or a batch. Without a ``size``, the picture fills the image."""
        is_batch, model = image.ndim == 4, self.model
        x = image.float()  # TensorRT takes bytes only into a cast.
        x = x if is_batch else x[None]
        batch, original = len(x), original.view(-1, 2)
        folding: Any = nullcontext()
        if size is None:
            size = extent = torch._shape_as_tensor(x)[1:3].expand(batch, 2)
            if self.fill:
                x, extent = self.fill.around(x), self.fill.extent(size)
            x, folding = padded_input(model.data_preprocessor, x)
            offset, padding = torch.zeros(batch, 2), None
            area: Any = padded_area(model.data_preprocessor, extent[0])
        else:
            size = extent = size.view(-1, 2)
            if self.fill:
                x, extent = self.fill.beyond(x, size), self.fill.extent(size)
            x, used, offset = self._lay_out(x.permute(0, 3, 1, 2), extent)
            padding = Padding(x.shape[2:], used.repeat(2, 1) if _flips(model) else used)
            area = x.shape[2:].numel()
        scale = size / original.clamp(min=1)
        if self.canvas:  # It reports the longer side's factor for both.
            longer = [sides.float().amax(1, keepdim=True) for sides in (size, original)]
            scale = (longer[0] / longer[1].clamp(min=1)).expand(batch, 2)
        frames = Frames(*(pairs[:, [1, 0]].float() for pairs in (offset, extent, scale)))
        is_two_stage = isinstance(model, TwoStageDetector)
        head = model.rpn_head if is_two_stage else model.bbox_head
        hiding = padding.hidden_from(model, head) if padding else nullcontext()
        # A runtime chooses its own algorithm for a plain convolution.
        with undoing_recast(model, *FAST_CONVS), hiding, folding, standard_ops():
            with caps_for(model, area) as most_boxes:
                detect: Any = _two_stages if is_two_stage else _one_stage
                choose = partial(_select, most_boxes=most_boxes, score_thr=score_thr)
                kept, segment = detect(model, x, frames, padding, choose)
            found = (kept.scores > 0) & (kept.scores >= score_thr)
            if padding and area > LARGE_PIXELS:
                found = found & _within_own_cap(model, len(found) // batch, used)
            outputs = [
                kept.boxes.where(found[:, None], 0),
                kept.scores.where(found, 0),
                kept.labels.where(found, -1),
            ]
            if model.with_mask:
                outputs.append(_masks(model, segment, kept, found, frames.scale))
        if not is_batch:
            return *outputs, found.sum()
        return *(x.unflatten(0, (batch, -1)) for x in outputs), found.view(batch, -1).sum(1)

    def _lay_out(self, x: Tensor, size: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the model's input, the sizes that it would have, and the pictures' offsets."""
        preprocessor, canvas = self.model.data_preprocessor, self.canvas
        multiple = canvas.multiple if canvas else preprocessor.pad_size_divisor
        used = (size + (canvas.margin if canvas else 0) + multiple - 1) // multiple * multiple
        offset = used // 2 - size // 2 if canvas else torch.zeros_like(size)
        rows, columns = (torch.arange(x.shape[2 + i]) - offset[:, i, None] for i in (0, 1))
        down, across = (rows >= 0) & (rows < size[:, :1]), (columns >= 0) & (columns < size[:, 1:])
        inside = down[:, None, :, None] & across[:, None, None]
        if not canvas:
            return normalized(preprocessor, x).where(inside, preprocessor.pad_value), used, offset
        rows, columns = rows.clamp(min=0), columns.clamp(min=0)
        moved = [x[i].index_select(1, rows[i]).index_select(2, columns[i]) for i in range(len(x))]
        return normalized(preprocessor, torch.stack(moved) * inside), used, offset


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


def _flips(model: Any) -> bool:
    return getattr(model, "flips", False)


def _select(
    candidates: Candidates, frames: Frames, cfg: Any, most_boxes: Any, score_thr: Tensor | None
) -> Candidates:
    with standard_ops(score_thr, most_boxes):
        return select(candidates, frames, cfg, FIXED_SIEVE)


def _within_own_cap(model: Any, rows: int, used: Tensor) -> Tensor:
    """A small picture in a large input gets no more detections than it would by itself."""
    head = getattr(model, "roi_head", None) or model.bbox_head
    cap = getattr(head, "decoding", head.test_cfg)["max_per_img"]
    return (torch.arange(rows) < grown(cap, used[:, :1] * used[:, 1:])).flatten()


def _one_stage(
    model: Any, x: Tensor, frames: Frames, padding: Padding | None, choose: Callable
) -> tuple[Candidates, Segment | None]:
    head, batch, sieve = model.bbox_head, len(x), FIXED_SIEVE if padding else FREE_SIEVE
    if not isinstance(head, CandidateHead):
        cfg = {**STOCK_DENSE, **head.test_cfg}
        candidates = _anchor_candidates(head, model.extract_feat(x), cfg, sieve)
        return choose(candidates, frames, cfg), None
    if _flips(model):
        widths = padding.used[:, 1:] if padding else torch._shape_as_tensor(x)[3].expand(batch, 1)
        columns = (widths - 1 - torch.arange(x.shape[3])).clamp(min=0)
        x = torch.cat([x, *(x[i : i + 1].index_select(3, columns[i]) for i in range(batch))])
    maps = model.extract_feat(x)
    if isinstance(head, XAlignedHead) and not padding:
        candidates = aligned_candidates(head, maps)
    else:
        candidates = head.candidates_by_feat(*model.bbox_head(maps), sieve=sieve)
    if _flips(model):
        rows = torch.arange(candidates.image.shape[0]).view(2, batch, -1)
        by_image = rows.transpose(0, 1).flatten()
        candidates = candidates.unmirror(batch, widths[candidates.image % batch]).take(by_image)
    kept = choose(candidates, frames, head.decoding)
    if not isinstance(model, MatrixMaskDetector):
        return kept, None
    first = padding.replicated(maps[0]) if padding else maps[0]
    return kept, partial(model.mask_logits, [first])


def _two_stages(
    model: Any, x: Tensor, frames: Frames, padding: Padding | None, choose: Callable
) -> tuple[Candidates, Segment]:
    maps, head, rpn = model.extract_feat(x), model.roi_head, model.rpn_head.test_cfg
    sieve, unscaled = FIXED_SIEVE if padding else FREE_SIEVE, torch.ones(len(x), 2)
    proposals = _anchor_candidates(model.rpn_head, maps, rpn, sieve)
    if type(model.rpn_head) is RPNHead:  # It suppresses within each level.
        levels = torch.arange(proposals.labels.shape[0]) // rpn.nms_pre % len(maps)
        proposals = proposals._replace(labels=levels)
    proposals = choose(proposals, frames._replace(scale=unscaled), rpn, score_thr=None)

    maps = [padding.replicated(m) for m in maps] if padding else maps
    pooled = _pool(head.bbox_roi_extractor, maps, _rois(proposals, unscaled))
    logits, deltas = head.bbox_head(pooled)
    scores = logits.softmax(-1)[:, :-1]
    count, classes = scores.shape
    deltas = deltas.view(count, -1, 4).expand(count, classes, 4).flatten(0, 1)
    each = proposals.take(torch.arange(count * classes) // classes)
    boxes = head.bbox_head.bbox_coder.decode(each.boxes, deltas)
    labels, scores = torch.arange(classes).repeat(count), scores.flatten()
    candidates = Candidates.of(each.image, boxes, scores, labels)
    likely = candidates.where((scores > head.test_cfg.score_thr) & (each.scores > 0))
    kept = choose(likely, frames, {"min_bbox_size": -1, **head.test_cfg})
    return kept, lambda rois: head.mask_head(_pool(head.mask_roi_extractor, maps, rois))


def _masks(model: Any, segment: Segment, kept: Candidates, found: Tensor, scale: Tensor) -> Tensor:
    """Run the mask head only on the rows that hold a detection. The others get zeros."""
    rows = at_least_one(found)
    masks = mask_of_class(model, segment(_rois(kept, scale)[rows]), kept.labels[rows])
    # The first row is among them even if it is empty.
    places = found.long().cumsum(0) - found[0].long()
    return masks[places].where(found[:, None, None], 0)


def _rois(found: Candidates, scale: Tensor) -> Tensor:
    boxes = found.boxes * scale.repeat(1, 2)[found.image]
    return torch.cat([found.image[:, None].float(), boxes], 1)


def mask_head_of(model: Any) -> Any:
    return getattr(model, "roi_head", model).mask_head


def mask_of_class(model: Any, logits: Tensor, labels: Tensor) -> Tensor:
    """Turn a mask head's (N, classes, H, W) output into each detection's probabilities."""
    if not mask_head_of(model).class_agnostic:
        logits = logits.gather(1, labels.view(-1, 1, 1, 1).expand_as(logits[:, :1]))
    return logits[:, 0].sigmoid()


def _anchor_candidates(head: Any, maps: Maps, cfg: Any, sieve: Sieve) -> Candidates:
    logits, deltas = head(maps)
    return decode_anchors(head, logits, partial(read_maps, [deltas]), cfg, sieve)


def _pool(extractor: Any, maps: Maps, rois: Tensor) -> Tensor:
    if isinstance(extractor, MatrixRoIExtractor):
        return extractor(maps, rois)
    strides = [(stride, stride) for stride in extractor.featmap_strides]
    levels, layer = extractor.map_roi_levels(rois, len(strides)), extractor.roi_layers[0]
    options = layer.output_size, layer.sampling_ratio
    return matrix_roi_align(
        maps[: len(strides)], rois, levels, strides, *options, validate_indices=False
    )
