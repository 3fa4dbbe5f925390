"""The ops by way of torchvision's CUDA kernels, which come compiled in its wheel.

Those kernels set no bound on their time or memory, and do not expect a NaN. Each function here
hands a call that has such input to the CPU.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ._checks import exact_dtype
from ._transfer import through_cpu
from .nms_loop import Rule

# Adaptive sampling visits every cell under an RoI, inside the map or not.
_MAX_ROI_CELLS = 2048
_MAX_ELEMENTS = 2**31 - 1
# NMS holds a bit for each pair of boxes, which is 512 MiB at this size.
_MAX_BOXES = 65_536
# Up to here, float32 rounds a coordinate by at most 1/256 of a pixel.
_MAX_COORDINATE = 2**17


def roi_align_forward_into(
    features: list[Tensor],
    rois: Tensor,
    layers: Tensor,
    strides: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
    output: Tensor,
) -> None:
    """Does what the compiled op of this name does, with one call for each layer in use."""
    from torchvision.ops import roi_align

    groups = _by_layer(features, output, rois, layers, strides)
    if groups is None:
        options = rois, layers, strides, sampling_ratio, aligned
        return through_cpu("roi_align_forward_into", features, *options, output)
    output.zero_()
    for layer, rows, boxes in groups:
        maps = features[layer].to(exact_dtype(output.dtype), memory_format=torch.contiguous_format)
        pooled = roi_align(maps, boxes, output.shape[2:], 1.0, sampling_ratio, aligned)
        output.index_copy_(0, rows, pooled.to(output.dtype))


def roi_align_backward_into(
    grad: Tensor,
    rois: Tensor,
    layers: Tensor,
    strides: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
    deterministic: bool,
    results: list[Tensor],
) -> None:
    """Does what the compiled op of this name does. ``results`` must be zero on entry."""
    import torchvision  # noqa: F401  (defines the op)

    # torchvision's kernel sums by atomics.
    groups = None if deterministic else _by_layer(results, grad, rois, layers, strides)
    if groups is None:
        options = rois, layers, strides, sampling_ratio, aligned, deterministic
        return through_cpu("roi_align_backward_into", grad, *options, results)
    for layer, rows, boxes in groups:
        part, sizes = grad[rows].to(boxes.dtype), (*grad.shape[2:], *results[layer].shape)
        results[layer].copy_(
            torch.ops.torchvision._roi_align_backward(
                part, boxes, 1.0, *sizes, sampling_ratio, aligned
            )
        )


def _by_layer(
    maps: list[Tensor], pooled: Tensor, rois: Tensor, layers: Tensor, strides: Sequence[float]
) -> list[tuple[int, Tensor, Tensor]] | None:
    """Returns each layer in use, its rows of ``rois``, and those RoIs in its cells.

    RoIs with an index out of range are left out. None means that the CPU must take the call.
    """
    if not all(0 < tensor.numel() <= _MAX_ELEMENTS for tensor in maps):
        return None
    image, count = rois[:, 0], len(maps)
    is_named = (layers >= 0) & (layers < count) & (image >= 0) & (image < len(maps[0]))
    layers, order = layers.where(is_named, count).sort(stable=True)
    cells = [(1, x, y, x, y) for y, x in zip(strides[::2], strides[1::2], strict=True)]
    rois = rois[order] / rois.new_tensor([*cells, (1,) * 5])[layers]
    is_usual = (rois[:, 1:].abs() < _MAX_ROI_CELLS).all(1) & (rois[:, 3:] >= rois[:, 1:3]).all(1)
    members = layers == torch.arange(count + 1, device=layers.device)[:, None]
    *sizes, unusual = torch.cat([members, ~is_usual[None] & (layers < count)]).sum(1).tolist()
    if unusual or pooled.numel() > _MAX_ELEMENTS:
        return None
    groups = zip(range(count), order.split(sizes), rois.split(sizes), strict=False)
    return [group for group in groups if len(group[1])]


def hard_nms(
    boxes: Tensor, scores: Tensor, labels: Tensor | None, rule: Rule
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns what the compiled op does for (B, N, 4) boxes, by comparing all pairs at once."""
    from torchvision.ops import nms

    if not 0 < scores.shape[1] <= _MAX_BOXES or not len(scores):
        return through_cpu("soft_nms", boxes, scores, labels, None, *rule)
    labels = torch.zeros_like(scores, dtype=torch.int64) if labels is None else labels
    takes_part = boxes.isfinite().all(-1) & scores.isfinite() & (labels >= 0)
    takes_part &= scores >= rule.min_score
    # Classes are moved apart, so that they cannot overlap.
    moved = boxes.where(takes_part[..., None], 0)
    moved = moved + (labels * takes_part * (moved.max() - moved.min()) * 1.01)[..., None]
    is_small = moved.abs().max() <= _MAX_COORDINATE
    *sizes, is_precise = torch.cat([takes_part.sum(1), is_small[None]]).tolist()
    if not is_precise:
        return through_cpu("soft_nms", boxes, scores, labels, None, *rule)

    order = scores.where(takes_part, -torch.inf).argsort(dim=1, descending=True, stable=True)
    ranks = -torch.arange(scores.shape[1], dtype=boxes.dtype, device=boxes.device)
    keep = order.new_full((len(order), rule.rounds(scores.shape[1])), -1)
    for image, size in enumerate(sizes):
        rows = order[image, :size]
        winners = nms(moved[image, rows], ranks[:size], rule.iou_threshold)[: keep.shape[1]]
        keep[image, : len(winners)] = rows[winners]
    # The index -1 reads the zeros that are padded on.
    dets = F.pad(torch.cat([boxes, scores[..., None]], -1), (0, 0, 0, 1))
    images = torch.arange(len(keep), device=keep.device)[:, None]
    return dets[images, keep], keep, (keep >= 0).sum(1)
