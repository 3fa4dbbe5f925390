"""Agreement with torchvision and, in the environment of benchmarks/mmcv_env.sh, with mmcv."""

import importlib.util

import pytest
import torch
import torchvision
from ops_cases import (
    DEGENERATE,
    STRIDES,
    assert_near,
    detections,
    each_device,
    move,
    regions,
    with_gradients,
)

from mmdet_matrixnets.compat import mmcv_ext
from mmdet_matrixnets.ops import matrix_roi_align, soft_nms


@pytest.fixture
def mmcv_ops():
    spec = importlib.util.find_spec("mmcv") and importlib.util.find_spec("mmcv._ext")
    if not (spec and spec.has_location):
        pytest.skip("needs mmcv's compiled ops")
    return importlib.import_module("mmcv.ops")


def per_layer(align):
    def run(features, rois, layers, strides, size, sampling_ratio):
        output = features[0].new_zeros(len(rois), features[0].size(1), *size)
        for index, (sy, sx) in enumerate(strides):
            own = rois[layers == index] / rois.new_tensor([1, sx, sy, sx, sy])
            output[layers == index] = align(features[index], own, size, sampling_ratio)
        return output

    return run


@each_device
@pytest.mark.parametrize("count", [100, 5000])
@pytest.mark.parametrize("threshold", [0.25, 0.5, 0.75])
def test_hard_nms_equals_torchvision(device, count, threshold):
    boxes, scores, _, _ = move(detections(count, dtype=torch.float32, extent=300), device)
    _, keep = soft_nms(boxes, scores, method="hard", iou_threshold=threshold, min_score=0)
    assert torch.equal(keep, torchvision.ops.nms(boxes, scores, threshold))


@each_device
@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize("whole_pixels", [False, True])
def test_roi_align_equals_torchvision(device, sampling_ratio, whole_pixels):
    """Whole pixels put samples exactly on the map's limits."""
    features, rois, layers = regions(200, dtype=torch.float32)
    rois[: len(DEGENERATE), 1:] = torch.tensor(DEGENERATE)
    inputs = move([features, rois.round() if whole_pixels else rois, layers], device)
    inputs += [STRIDES, (4, 2), sampling_ratio]
    peer = per_layer(lambda f, r, size, n: torchvision.ops.roi_align(f, r, size, 1.0, n, True))
    assert_near(with_gradients(matrix_roi_align, *inputs), with_gradients(peer, *inputs))


@pytest.mark.parametrize("method", ["gaussian", "linear", "naive"])
@pytest.mark.parametrize("offset", [0, 1])
def test_soft_nms_equals_mmcv(mmcv_ops, method, offset):
    boxes, scores, _, _ = detections(1500, dtype=torch.float32, extent=300)
    expected = mmcv_ops.soft_nms(boxes, scores, method=method, offset=offset)
    assert_near(soft_nms(boxes, scores, method=method, offset=offset), expected)


def test_classes_equal_mmcv(mmcv_ops):
    boxes, scores, labels, _ = detections(1000, dtype=torch.float32)
    boxes = boxes.round()  # mmcv shifts the classes apart, which would round fractions.
    expected = mmcv_ops.batched_nms(
        boxes, scores, labels, {"type": "soft_nms", "method": "gaussian"}
    )
    assert_near(soft_nms(boxes, scores, labels), expected)


@pytest.mark.parametrize("offset", [0, 1])
def test_hard_nms_equals_mmcv(mmcv_ops, offset):
    boxes, scores, _, _ = detections(3000, dtype=torch.float32, extent=300)
    _, expected = mmcv_ops.nms(boxes, scores - 0.5, 0.5, offset)
    assert torch.equal(mmcv_ext.nms(boxes, scores - 0.5, 0.5, offset), expected)


@pytest.mark.parametrize("sampling_ratio", [0, 2])
def test_roi_align_equals_mmcv(mmcv_ops, sampling_ratio):
    inputs = [*regions(100, dtype=torch.float32), STRIDES, (7, 5), sampling_ratio]
    peer = per_layer(lambda f, r, size, n: mmcv_ops.roi_align(f, r, size, 1.0, n, "avg", True))
    assert_near(with_gradients(matrix_roi_align, *inputs), with_gradients(peer, *inputs))
