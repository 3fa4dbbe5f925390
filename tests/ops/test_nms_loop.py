"""Soft-NMS without a kernel: in tensor operations, and in ONNX's."""

import ops_reference as reference
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnxruntime import InferenceSession
from ops_cases import DEGENERATE, assert_padded, detections, quick

from mmdet_matrixnets.export.onnx_ops import standard_ops
from mmdet_matrixnets.export.tracing import trace
from mmdet_matrixnets.ops import batched_soft_nms
from mmdet_matrixnets.ops.nms_loop import METHODS, Rule, play_round


@quick
@given(
    count=st.integers(1, 60),
    method=st.sampled_from(METHODS),
    iou_threshold=st.sampled_from([0, 0.3, 1]),
    min_score=st.sampled_from([1e-3, 0.4]),
    max_num=st.integers(1, 70),
    offset=st.integers(0, 1),
    merges=st.booleans(),
)
def test_the_rounds_match_the_textbook(count, method, merges, **options):
    boxes, scores, labels, weights = detections(count)
    odd = torch.tensor(DEGENERATE, dtype=boxes.dtype)[: count // 2]
    boxes[: len(odd)] = odd
    weights = weights if merges else None
    expected = reference.soft_nms(
        boxes, scores, labels, method=method, merge_weights=weights, **options
    )
    rule = Rule(METHODS.index(method), sigma=0.5, merge_exponent=6, **options)
    weights, rounds = weights.T if merges else None, []
    for _ in range(rule.max_num):
        scores, *winner = play_round(boxes.T, scores, labels, weights, rule)
        rounds.append(winner)
    dets, keep = map(torch.stack, zip(*rounds, strict=True))
    assert_padded([dets, keep[:, 0], (keep >= 0).sum()], expected)


@pytest.mark.parametrize("merges", [False, True])
@pytest.mark.parametrize(("method", "max_num"), [("linear", 50), ("hard", 50), ("hard", 5)])
def test_in_onnx_runtime(method, max_num, merges):
    boxes, scores, labels, weights = detections(60, dtype=torch.float32)
    options = {"method": method, "offset": 1, "min_score": 0.2, "max_num": max_num}
    weights = weights if merges else None

    class Suppress(torch.nn.Module):
        def forward(self, boxes, scores, labels):
            with standard_ops():
                batch = weights[None] if merges else None
                return batched_soft_nms(boxes, scores, labels, merge_weights=batch, **options)

    inputs = {"boxes": boxes[None], "scores": scores[None], "labels": labels[None]}
    # What the graph is traced on must not matter.
    model = trace(Suppress(), inputs | {"scores": scores[None] / 4}, ["dets", "keep", "counts"])
    session = InferenceSession(model.SerializeToString())
    for factor in (1, 0.3, 0):
        feed = {name: x.numpy() for name, x in inputs.items()}
        outputs = session.run(None, feed | {"scores": feed["scores"] * factor})
        expected = reference.soft_nms(
            boxes, scores * factor, labels, merge_weights=weights, **options
        )
        assert_padded([torch.from_numpy(output)[0] for output in outputs], expected)
