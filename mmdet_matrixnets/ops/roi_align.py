"""RoIAlign over many layers at once, each with its own stride per axis."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _library
from ._checks import FLOATS, INTEGERS, as_constant, check_tensor, exact_dtype


def matrix_roi_align(
    features: Sequence[Tensor],
    rois: Tensor,
    layers: Tensor,
    strides: Sequence[tuple[float, float]],
    output_size: int | tuple[int, int],
    sampling_ratio: int = 0,
    *,
    validate_indices: bool = True,
) -> Tensor:
    """Pools each RoI from its own layer into a grid of bins, by averaging bilinear samples.

    It equals ``torchvision.ops.roi_align(..., aligned=True)`` on each layer, with x and y divided
    by that layer's strides. An RoI with a NaN or an infinity gives zeros.

    Args:
        features: Up to 48 maps, (N, C, H, W), each with its own H and W and any memory format.
        rois: (R, 5), as (index in the batch, x1, y1, x2, y2), in pixels. R may be 0.
        layers: (R,) integers, each RoI's index into ``features``.
        strides: For each map, the (height, width) of a cell in pixels.
        output_size: The bins, as (height, width) or one number for both.
        sampling_ratio: Samples per bin along each axis, or 0 for about one per cell.
        validate_indices: Raise if a batch or layer index is out of range, which on a GPU means
            waiting for it once. If false, such an RoI gives zeros.

    Returns:
        (R, C, height, width), contiguous, in the widest dtype of the features. Gradients flow to
        the features, in their own memory format, and not to the RoIs.
    """
    _check_features(features)
    device = features[0].device
    check_tensor("rois", rois, ("R", 5), FLOATS, device)
    check_tensor("layers", layers, (rois.size(0),), INTEGERS, device)
    size = (output_size, output_size) if isinstance(output_size, int) else tuple(output_size)
    if len(size) != 2 or min(size) < 1:
        raise ValueError(f"output_size must be one or two positive numbers, not {output_size}")
    if not 0 <= sampling_ratio <= 1024:
        raise ValueError(f"sampling_ratio must be from 0 to 1024, not {sampling_ratio}")

    # Under autocast, some layers of a neck may come out in half precision and others not.
    dtype = functools.reduce(torch.promote_types, {feature.dtype for feature in features})
    return _roi_align(
        [feature if feature.dtype == dtype else feature.to(dtype) for feature in features],
        as_constant(rois, exact_dtype(dtype)),
        as_constant(layers, torch.int64),
        _flatten_strides(strides, len(features)),
        size,
        sampling_ratio,
        validate_indices,
    )


def _check_features(features: Sequence[Tensor]) -> None:
    if isinstance(features, Tensor) or not 1 <= len(features) <= 48:
        raise ValueError("features must be a list of 1 to 48 maps")
    check_tensor("features[0]", features[0], ("N", "C", "H", "W"), FLOATS)
    shape = (features[0].size(0), features[0].size(1), "H", "W")
    for i, feature in enumerate(features):
        check_tensor(f"features[{i}]", feature, shape, FLOATS, features[0].device)


def _flatten_strides(strides: Sequence[tuple[float, float]], maps: int) -> list[float]:
    pairs = [pair for pair in strides if hasattr(pair, "__len__") and len(pair) == 2]
    flat = [float(stride) for pair in pairs for stride in pair]
    if not len(pairs) == len(strides) == maps or not all(0 < s < math.inf for s in flat):
        raise ValueError(f"strides must be {maps} positive (height, width) pairs, not {strides}")
    return flat


def check_indices(rois: Tensor, layers: Tensor, images: int, maps: int) -> None:
    """Raises unless each RoI names one of ``images`` images and one of ``maps`` layers."""
    if len(rois) == 0:
        return
    lowest, highest = torch.stack(torch.stack([rois[:, 0], layers]).aminmax(dim=1)).tolist()
    names = ("the batch indices in rois[:, 0]", "layers")
    for name, low, high, limit in zip(names, lowest, highest, (images, maps), strict=True):
        if not 0 <= low <= high < limit:
            raise IndexError(f"{name} must be in [0, {limit}), but range from {low:g} to {high:g}")


def gradient_dtype(grad: Tensor) -> torch.dtype:
    """The dtype in which :func:`fill_gradients` takes its maps. A GPU sums in them directly."""
    on_gpu = grad.is_cuda and _library.CUDA_LIBRARY is not None
    return exact_dtype(grad.dtype) if on_gpu else grad.dtype


def fill_gradients(
    grad: Tensor,
    rois: Tensor,
    layers: Tensor,
    strides: Sequence[float],
    sampling_ratio: int,
    aligned: bool,
    results: list[Tensor],
) -> None:
    """Writes the gradient of each map into ``results``, which on a GPU must be zero on entry."""
    deterministic = torch.are_deterministic_algorithms_enabled()
    torch.ops.matrixnets.roi_align_backward_into.default(
        grad, rois, layers, strides, sampling_ratio, aligned, deterministic, results
    )


for _name in ("roi_align_forward_into", "roi_align_backward_into"):
    torch.library.register_fake(f"matrixnets::{_name}", lambda *args: None)


@torch.library.custom_op("matrixnets::roi_align", mutates_args=())
def _roi_align(
    features: list[Tensor],
    rois: Tensor,
    layers: Tensor,
    strides: Sequence[float],
    output_size: Sequence[int],
    sampling_ratio: int,
    validate_indices: bool,
) -> Tensor:
    if validate_indices:
        check_indices(rois, layers, len(features[0]), len(features))
    output = _new_output(features, rois, layers, strides, output_size)
    torch.ops.matrixnets.roi_align_forward_into.default(
        features, rois, layers, strides, sampling_ratio, True, output
    )
    return output


@_roi_align.register_fake
def _new_output(
    features: list[Tensor],
    rois: Tensor,
    layers: Tensor,
    strides: Sequence[float],
    output_size: Sequence[int],
    *options: Any,
) -> Tensor:
    return features[0].new_empty((rois.size(0), features[0].size(1), *output_size))


def _split(flat: Tensor, shapes: Sequence[int], channels_last: Sequence[bool]) -> list[Tensor]:
    """Views consecutive parts of ``flat`` as maps. ``shapes`` is (N, C, H, W) of each in turn."""
    maps, offset = [], 0
    for i, interleaved in enumerate(channels_last):
        n, c, h, w = shapes[4 * i : 4 * i + 4]
        steps = (h * w * c, 1, w * c, c) if interleaved else (c * h * w, h * w, w, 1)
        maps.append(flat.as_strided((n, c, h, w), steps, offset))
        offset += n * c * h * w
    return maps


def _total_size(shapes: Sequence[int]) -> int:
    return sum(math.prod(shapes[i : i + 4]) for i in range(0, len(shapes), 4))


# All gradients share one allocation, so a GPU clears and casts them with one launch each.
@torch.library.custom_op("matrixnets::roi_align_backward", mutates_args=())
def _roi_align_backward(
    grad: Tensor,
    shapes: Sequence[int],
    channels_last: Sequence[bool],
    rois: Tensor,
    layers: Tensor,
    strides: Sequence[float],
    sampling_ratio: int,
) -> Tensor:
    allocate = grad.new_empty if grad.is_cpu else grad.new_zeros
    flat = allocate(_total_size(shapes), dtype=gradient_dtype(grad))
    results = _split(flat, shapes, channels_last)
    fill_gradients(grad, rois, layers, strides, sampling_ratio, True, results)
    return flat.to(grad.dtype)


@_roi_align_backward.register_fake
def _new_gradients(grad: Tensor, shapes: Sequence[int], *args: Any) -> Tensor:
    return grad.new_empty(_total_size(shapes))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    features, rois, layers, ctx.strides, _, ctx.sampling_ratio, _ = inputs
    ctx.save_for_backward(rois, layers)
    ctx.shapes = [size for feature in features for size in feature.shape]
    ctx.channels_last = [bool(feature.stride(1) == 1) for feature in features]


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    layout = ctx.shapes, ctx.channels_last
    flat = _roi_align_backward(grad, *layout, *ctx.saved_tensors, ctx.strides, ctx.sampling_ratio)
    return _split(flat, *layout), None, None, None, None, None, None


_roi_align.register_autograd(_backward, setup_context=_save)
