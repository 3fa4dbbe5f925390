"""The routes that a GPU takes through torchvision. Its kernels have twins on the CPU."""

import math
from unittest import mock

import ops_reference as reference
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ops_cases import (
    DEGENERATE,
    DTYPES,
    ENORMOUS,
    NOT_FINITE,
    STRIDES,
    assert_near,
    assert_padded,
    detections,
    each_device,
    move,
    quick,
    regions,
    upstream,
    with_gradients,
)

from mmdet_matrixnets.ops import _torchvision, batched_soft_nms, matrix_roi_align
from mmdet_matrixnets.ops.nms_loop import METHODS, Rule

FLAT_STRIDES = [float(stride) for pair in STRIDES for stride in pair]


def never_through_cpu():
    return mock.patch.object(_torchvision, "through_cpu", side_effect=AssertionError)


def pool(features, rois, layers, size, sampling_ratio):
    """The output, followed by the gradient of each map."""
    output = features[0].new_full((len(rois), features[0].shape[1], *size), math.nan)
    grads = [torch.zeros_like(feature) for feature in features]
    options = rois, layers, FLAT_STRIDES, sampling_ratio, True
    _torchvision.roi_align_forward_into(features, *options, output)
    _torchvision.roi_align_backward_into(upstream(output), *options, False, grads)
    return [output, *grads]


@each_device
@quick
@given(
    count=st.integers(0, 8),
    dtype=st.sampled_from(DTYPES),
    size=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    sampling_ratio=st.integers(0, 2),
    seed=st.integers(0, 99),
)
def test_roi_align_equals_the_kernel(device, count, dtype, size, sampling_ratio, seed):
    features, rois, layers = regions(count, dtype=dtype, seed=seed)
    features[1] = features[1].contiguous(memory_format=torch.channels_last)
    layers[:1], rois[1:2, 0] = seed % 5 - 1, seed % 4 - 1  # Some indices are out of range.
    options = STRIDES, size, sampling_ratio
    expected = with_gradients(
        matrix_roi_align, features, rois, layers, *options, validate_indices=False
    )
    with never_through_cpu():
        assert_near(pool(*move([features, rois, layers], device), size, sampling_ratio), expected)


@each_device
@pytest.mark.parametrize("box", [*NOT_FINITE, *ENORMOUS, *DEGENERATE, [0, 0, 4e6, 4e6]])
def test_roi_align_of_an_unusual_box_equals_the_kernel(device, box):
    features, rois, layers = regions(4, dtype=torch.float32)
    rois[2, 1:] = torch.tensor(box)
    expected = with_gradients(matrix_roi_align, features, rois, layers, STRIDES, 2)
    assert_near(pool(*move([features, rois, layers], device), (2, 2), 0), expected)


def check_nms(device, images, iou_threshold=0.3, min_score=0.0, max_num=None):
    options = {"iou_threshold": iou_threshold, "min_score": min_score, "max_num": max_num}
    limit = -1 if max_num is None else max_num
    rule = Rule(METHODS.index("hard"), iou_threshold, 0.5, min_score, limit, 0, 6)
    batch = move([torch.stack(field) for field in zip(*images, strict=True)], device)
    results = zip(*move(_torchvision.hard_nms(*batch, rule), "cpu"), strict=True)
    for image, result in zip(images, results, strict=True):
        assert_padded(result, reference.soft_nms(*image, method="hard", **options))


@each_device
@quick
@given(
    count=st.integers(1, 60),
    dtype=st.sampled_from(DTYPES[:2]),
    iou_threshold=st.sampled_from([0, 0.3, 1]),
    min_score=st.sampled_from([-math.inf, 0.1, 2]),
    max_num=st.none() | st.integers(0, 70),
)
def test_hard_nms_matches_the_textbook(device, count, dtype, **options):
    images = []
    for seed in range(2):
        boxes, scores, labels, _ = detections(count, 4, dtype, seed)
        odd = torch.tensor([*DEGENERATE, *NOT_FINITE], dtype=dtype)[: seed * count // 2]
        boxes[: len(odd)] = odd
        # Some coordinates, scores and labels are negative, and many scores are equal.
        images.append((boxes - 120, scores.round(decimals=1) - 0.25, labels - 1))
    with never_through_cpu():
        check_nms(device, images, **options)


@each_device
@pytest.mark.parametrize("box", [*ENORMOUS, [0, 0, 1e9, 1e9]])
def test_an_enormous_box_does_not_blur_the_others(device, box):
    boxes, scores, labels, _ = detections(40, dtype=torch.float32)
    boxes[0] = torch.tensor(box)
    check_nms(device, [(boxes, scores, labels)])


@pytest.mark.parametrize(
    ("options", "calls"),
    [
        ({"method": "hard"}, 2),
        ({"method": "hard", "max_num": 1000}, 2),
        ({"method": "hard", "max_num": 100}, 0),
        ({"method": "hard", "offset": 1}, 0),
        ({"method": "hard", "merge_weights": torch.ones(2, 30, 2)}, 0),
        ({"method": "gaussian"}, 0),
    ],
)
def test_a_gpu_takes_torchvision_for_long_and_plain_nms_only(options, calls):
    import torchvision.ops

    inputs = [torch.stack([field, field.flip(0)]) for field in detections(30)[:3]]
    expected = batched_soft_nms(*inputs, **options)
    with (
        mock.patch.object(torch.Tensor, "is_cuda", True),
        mock.patch("torchvision.ops.nms", wraps=torchvision.ops.nms) as nms,
    ):
        assert_near(batched_soft_nms(*inputs, **options), expected)
    assert nms.call_count == calls
