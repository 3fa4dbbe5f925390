"""What mmcv calls in place of ``mmcv._ext`` when it was installed without compiled ops.

The signatures are mmcv's: outputs that it allocates are filled in place.
"""

import math
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from ..ops._checks import as_constant, exact_dtype
from ..ops.nms import soft_nms
from ..ops.nms_loop import METHODS
from ..ops.roi_align import check_indices, fill_gradients, gradient_dtype


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    """Returns the indices of the boxes that ordinary NMS keeps, best first."""
    return soft_nms(
        boxes,
        scores,
        method="hard",
        iou_threshold=iou_threshold,
        min_score=-math.inf,
        offset=offset,
    )[1]


def softnms(boxes: Tensor, scores: Tensor, dets: Tensor, method: int, **options: Any) -> Tensor:
    """Fills the first K rows of ``dets``, (N, 5), and returns their K indices."""
    kept, keep = soft_nms(boxes, scores, method=METHODS[method], **options)
    dets[: len(kept)] = kept
    return keep


def _one_layer(
    maps: Tensor,
    rois: Tensor,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
    **output_size: int,
) -> tuple[Tensor, Tensor, list[float], int, bool]:
    """Restates mmcv's RoIAlign options as the kernels take them."""
    if pool_mode != 1:
        _refuse("RoIAlign with pool_mode='max'")
    rois = as_constant(rois, exact_dtype(maps.dtype))
    layers = rois.new_zeros(len(rois), dtype=torch.int64)
    # Like mmcv's own op, this one does not wait for a GPU.
    if rois.is_cpu:
        check_indices(rois, layers, len(maps), 1)
    return rois, layers, [1 / spatial_scale] * 2, max(sampling_ratio, 0), aligned


def roi_align_forward(
    maps: Tensor, rois: Tensor, output: Tensor, argmax_y: Tensor, argmax_x: Tensor, **options: Any
) -> None:
    """Fills ``output``, (R, C, height, width), from ``maps``, (N, C, H, W)."""
    torch.ops.matrixnets.roi_align_forward_into([maps], *_one_layer(maps, rois, **options), output)


def roi_align_backward(
    grad: Tensor, rois: Tensor, argmax_y: Tensor, argmax_x: Tensor, result: Tensor, **options: Any
) -> None:
    """Fills ``result``, (N, C, H, W) and zero on entry, with the gradient of the maps."""
    sums = result.to(gradient_dtype(grad))
    fill_gradients(grad, *_one_layer(result, rois, **options), [sums])
    result.copy_(sums)


def _focal_terms(
    logits: Tensor, target: Tensor, weight: Tensor, alpha: float
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns, each (N, C): +1 at a row's class and -1 elsewhere, that times the logit, and the
    weight of each term. A target of C is background, whose class weight is 1."""
    logits = logits.to(exact_dtype(logits.dtype))
    positive = target[:, None] == torch.arange(logits.size(1), device=logits.device)
    sign = positive.to(logits.dtype) * 2 - 1
    scale = 0.5 + sign * (alpha - 0.5)
    if weight.numel():
        scale = scale * torch.cat([weight, weight.new_ones(1)])[target, None]
    return sign, sign * logits, scale


def sigmoid_focal_loss_forward(
    logits: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    """Fills ``output`` with the loss of each of the (N, C) logits."""
    _, margin, scale = _focal_terms(logits, target, weight, alpha)
    output.copy_(-scale * torch.sigmoid(-margin) ** gamma * torch.nn.functional.logsigmoid(margin))


def sigmoid_focal_loss_backward(
    logits: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    """Fills ``grad_input`` with the derivative of each loss by its logit."""
    sign, margin, scale = _focal_terms(logits, target, weight, alpha)
    miss = torch.sigmoid(-margin)
    slope = gamma * torch.sigmoid(margin) * torch.nn.functional.logsigmoid(margin) - miss
    grad_input.copy_(sign * scale * miss**gamma * slope)


def _not_compiled() -> str:
    return "n/a (ops from mmdet_matrixnets)"


def _refuse(what: str) -> NoReturn:
    raise NotImplementedError(
        f"{what} needs mmcv's compiled ops, and this mmcv has none. mmdet_matrixnets supplies "
        "only NMS, Soft-NMS, average RoIAlign and the sigmoid focal loss. For the rest, compile "
        "mmcv for your PyTorch: `pip install --force-reinstall --no-deps --no-cache-dir "
        "--no-build-isolation --no-binary onedl-mmcv onedl-mmcv`."
    )


_OPS: dict[str, Callable[..., Any]] = {
    "nms": nms,
    "softnms": softnms,
    "roi_align_forward": roi_align_forward,
    "roi_align_backward": roi_align_backward,
    "sigmoid_focal_loss_forward": sigmoid_focal_loss_forward,
    "sigmoid_focal_loss_backward": sigmoid_focal_loss_backward,
    "get_compiler_version": _not_compiled,
    "get_compiling_cuda_version": _not_compiled,
}


def find_op(name: str) -> Callable[..., Any]:
    """The ``__getattr__`` of ``mmcv._ext``.

    mmcv looks up all of its ops on import, so one that is not supplied fails only when called.
    """
    if name.startswith("_"):
        raise AttributeError(name)
    return _OPS.get(name, lambda *args, **kwargs: _refuse(f"The op {name}"))
