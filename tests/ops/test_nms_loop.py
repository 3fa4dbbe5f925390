"""Soft-NMS without a kernel: in tensor operations, and in ONNX's."""

import onnx_ir as ir
import ops_reference as reference
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnxruntime import InferenceSession
from ops_cases import (
    DEGENERATE,
    NOT_FINITE,
    assert_near,
    detections,
    each_device,
    move,
    quick,
)

from mmdet_matrixnets.export.onnx_ops import trace
from mmdet_matrixnets.ops import _library, batched_soft_nms
from mmdet_matrixnets.ops.nms_loop import METHODS, Rule, soft_nms_loop


def assert_padded(actual, expected):
    (dets, keep, count), size = actual, len(expected[1])
    assert count == size
    assert_near([dets[:size], keep[:size]], expected)
    assert not dets[size:].any()
    assert (keep[size:] == -1).all()


@each_device
@quick
@given(
    count=st.integers(0, 60),
    method=st.sampled_from(METHODS),
    iou_threshold=st.sampled_from([0, 0.3, 1]),
    min_score=st.sampled_from([1e-3, 0.4]),
    max_num=st.integers(0, 70),
    offset=st.integers(0, 1),
    merges=st.booleans(),
)
def test_the_loop_matches_the_textbook(device, count, method, merges, **options):
    boxes, scores, labels, weights = detections(count)
    odd = torch.tensor([*DEGENERATE, *NOT_FINITE], dtype=boxes.dtype)[: count // 2]
    boxes[: len(odd)] = odd
    weights = weights if merges else None
    expected = reference.soft_nms(
        boxes, scores, labels, method=method, merge_weights=weights, **options
    )
    rule = Rule(METHODS.index(method), sigma=0.5, merge_exponent=6, **options)
    inputs = move([boxes, scores, labels, weights], device)
    assert_padded(move(soft_nms_loop(*inputs, rule), "cpu"), expected)


@pytest.mark.filterwarnings("ignore:mmdet_matrixnets has no")
@pytest.mark.parametrize("max_num", [20, -1])
def test_a_device_without_kernels_gives_the_kernels_result(max_num):
    images = zip(detections(150), (x.flip(0) for x in detections(150)), strict=True)
    args = *map(torch.stack, images), 2, 0.3, 0.5, 1e-3, max_num, 0, 6.0
    assert_near(_library.soft_nms_without_kernel(*args), torch.ops.matrixnets.soft_nms(*args))


@pytest.mark.parametrize("method", ["linear", "hard"])
def test_in_onnx_runtime(method):
    options = {"method": method, "offset": 1, "min_score": 0.2, "max_num": 50}

    class Suppress(torch.nn.Module):
        def forward(self, boxes, scores, labels):
            return batched_soft_nms(boxes, scores, labels, **options)

    boxes, scores, labels, _ = detections(60, dtype=torch.float32)
    inputs = {"boxes": boxes[None], "scores": scores[None], "labels": labels[None]}
    model = trace(Suppress(), inputs, ["dets", "keep", "counts"])
    session = InferenceSession(ir.to_proto(model).SerializeToString())
    for factor in (1, 0.3, 0):
        feed = {name: x.numpy() for name, x in inputs.items()}
        outputs = session.run(None, feed | {"scores": feed["scores"] * factor})
        expected = reference.soft_nms(boxes, scores * factor, labels, **options)
        assert_padded([torch.from_numpy(output)[0] for output in outputs], expected)
