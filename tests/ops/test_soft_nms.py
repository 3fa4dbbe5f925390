import math

import ops_reference as reference
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from ops_cases import (
    DEGENERATE,
    DTYPES,
    ENORMOUS,
    METHODS,
    NOT_FINITE,
    assert_near,
    detections,
    each_device,
    move,
    quick,
)

from mmdet_matrixnets.ops import batched_soft_nms, soft_nms

each_method = pytest.mark.parametrize("method", METHODS)


def check(device, boxes, scores, labels=None, weights=None, **options):
    inputs = move([boxes, scores, labels], device)
    dets, keep = soft_nms(*inputs, merge_weights=move(weights, device), **options)
    expected = reference.soft_nms(boxes, scores, labels, merge_weights=weights, **options)
    assert dets.device.type == keep.device.type == device
    assert_near([keep, dets], expected[::-1])
    return dets.cpu(), keep.cpu()


@each_device
def test_worked_example(device):
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 20], [50, 50, 60, 60]], device=device)
    scores = torch.tensor([0.9, 0.8, 0.6], device=device)
    weights = torch.tensor([[1.0, 1], [4, 4], [1, 1]], device=device)
    dets, keep = soft_nms(boxes, scores, method="linear", merge_weights=weights, merge_exponent=2)
    # An IoU of 1/2 halves the second score, and gives that box the weight 4 * (1/2)^2 = 1.
    assert keep.tolist() == [0, 2, 1]
    assert_near(
        dets, torch.tensor([[0, 0, 10, 15, 0.9], [50, 50, 60, 60, 0.6], [0, 0, 10, 20, 0.4]])
    )


@each_device
@each_method
@pytest.mark.parametrize("dtype", DTYPES[:2])
@pytest.mark.parametrize("count", [0, 1, 16, 17, 257, 700])
def test_matches_the_textbook_loop(device, method, dtype, count):
    check(device, *detections(count, dtype=dtype), method=method)


@each_device
@quick
@given(
    count=st.integers(0, 300),
    classes=st.integers(1, 40),
    extent=st.sampled_from([0, 30, 1000]),
    seed=st.integers(0, 1000),
    options=st.fixed_dictionaries(
        {
            "method": st.sampled_from(METHODS),
            "iou_threshold": st.sampled_from([0, 0.3, 0.7, 1]),
            "sigma": st.floats(0.05, 2),
            "min_score": st.sampled_from([0, 1e-3, 0.3]),
            "max_num": st.none() | st.integers(0, 50),
            "offset": st.integers(0, 1),
            "merge_exponent": st.floats(1, 8),
        }
    ),
)
def test_any_options(device, count, classes, extent, seed, options):
    check(device, *detections(count, classes, seed=seed, extent=extent), **options)


@each_device
@pytest.mark.parametrize("method", ["linear", "naive", "hard"])
@quick
@given(rows=st.lists(st.tuples(*[st.integers(0, 4)] * 5), min_size=1, max_size=70))
def test_ties_and_exact_thresholds(device, method, rows):
    """A tiny grid gives equal scores, duplicates, inverted boxes and IoUs of exactly 1/2."""
    values = torch.tensor(rows).float()
    check(device, values[:, :4], values[:, 4] / 4, method=method, iou_threshold=0.5, min_score=0)


@each_device
@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("max_num", [None, 40])
def test_many_boxes_on_any_number_of_threads(device, set_threads, threads, max_num):
    set_threads(threads)
    check(device, *detections(7000, classes=5), sigma=0.1, min_score=0.2, max_num=max_num)


@each_device
def test_max_num_gives_a_prefix(device):
    inputs = move(detections(3000, dtype=torch.float32)[:3], device)
    for capped, full in zip(soft_nms(*inputs, max_num=100), soft_nms(*inputs), strict=True):
        assert torch.equal(capped, full[:100])


@each_device
def test_labels_of_any_size(device):
    boxes, scores, labels, _ = detections(300, classes=5)
    check(device, boxes, scores, torch.tensor([-7, 0, 256, 2**32, 2**63 - 1])[labels])
    check(device, boxes, scores, labels.to(torch.uint8))


@each_device
@pytest.mark.parametrize("max_num", [None, 0, 30, 500])
def test_batch_equals_its_images(device, max_num):
    images = [detections(90, seed=seed) for seed in range(4)]
    boxes, scores, labels, weights = (torch.stack(t).to(device) for t in zip(*images, strict=True))
    labels[1, 10:] = labels[2] = -1
    dets, keep, counts = batched_soft_nms(
        boxes, scores, labels, merge_weights=weights, max_num=max_num
    )
    assert keep.shape == (4, 90 if max_num is None else min(max_num, 90))
    for b, count in enumerate(counts.tolist()):
        one = soft_nms(boxes[b], scores[b], labels[b], merge_weights=weights[b], max_num=max_num)
        assert_near([dets[b, :count], keep[b, :count]], one)
        assert (dets[b, count:] == 0).all()
        assert (keep[b, count:] == -1).all()
    assert counts[2] == 0


@each_device
@pytest.mark.parametrize("shape", [(0, 5), (3, 0), (0, 0)])
def test_empty_batches(device, shape):
    scores = torch.ones(shape, device=device)
    dets, keep, counts = batched_soft_nms(scores.new_ones(*shape, 4), scores)
    assert (dets.shape, keep.shape, counts.tolist()) == ((*shape, 5), shape, [0] * shape[0])


@each_device
@pytest.mark.parametrize("dtype", DTYPES[2:])
def test_half_precision_is_computed_in_float32(device, dtype):
    boxes, scores, labels, _ = move(detections(200, dtype=dtype), device)
    boxes = boxes * 16  # The areas overflow float16.
    with torch.autocast(device, dtype):
        dets, _ = soft_nms(boxes, scores, labels)
    assert dets.dtype == torch.float32
    assert torch.equal(dets, soft_nms(boxes.float(), scores.float(), labels)[0])


@each_device
def test_strided_inputs_that_need_gradients(device):
    inputs = move(detections(100), device)
    boxes, scores, labels, weights = (torch.stack([t, t], -1)[..., 0] for t in inputs)
    dets, _ = soft_nms(boxes.requires_grad_(), scores, labels, merge_weights=weights)
    assert not dets.requires_grad
    assert torch.equal(dets, soft_nms(*inputs[:3], merge_weights=inputs[3])[0])


@each_device
@each_method
def test_hostile_boxes_leave_the_others_alone(device, method):
    boxes, scores, _, _ = detections(100, dtype=torch.float32)
    odd = torch.tensor(ENORMOUS + DEGENERATE)
    bad = torch.cat([torch.tensor(NOT_FINITE), boxes[:3]])
    bad_scores = torch.tensor([1.0] * len(NOT_FINITE) + [math.nan, math.inf, -math.inf])
    all_boxes = torch.cat([boxes, odd, bad])
    all_scores = torch.cat([scores, torch.full((len(odd),), 2.0), bad_scores])
    dets, keep = check(
        device, all_boxes, all_scores, None, torch.ones(len(all_boxes), 2), method=method
    )
    assert keep[: len(odd)].tolist() == list(range(100, 100 + len(odd)))
    assert torch.equal(dets[: len(odd), :4], odd)
    assert torch.equal(keep[len(odd) :], soft_nms(boxes, scores, method=method)[1])


@each_device
def test_zero_merge_weights_move_nothing(device):
    boxes, scores, labels, weights = detections(100)
    dets, keep = check(device, boxes, scores, labels, weights * 0)
    assert torch.equal(dets[:, :4], boxes[keep])


@each_device
def test_hard_method_takes_logits(device):
    boxes, scores, labels, _ = detections(100)
    _, keep = check(device, boxes, scores.logit(), labels, method="hard", min_score=-math.inf)
    assert torch.equal(keep, soft_nms(boxes, scores, labels, method="hard", min_score=0)[1])


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("boxes", torch.zeros(3, 5)),
        ("boxes", torch.zeros(1, 3, 4)),
        ("boxes", torch.zeros(3, 4, dtype=torch.int64)),
        ("boxes", [[0, 0, 1, 1]] * 3),
        ("scores", torch.zeros(4)),
        ("scores", torch.zeros(3, device="meta")),
        ("labels", torch.zeros(3)),
        ("labels", torch.zeros(3, 1, dtype=torch.int64)),
        ("merge_weights", torch.zeros(3)),
        ("method", "soft"),
        ("iou_threshold", 1.5),
        ("iou_threshold", math.nan),
        ("sigma", 0),
        ("min_score", -1),
        ("max_num", -1),
        ("offset", 2),
        ("merge_exponent", 0),
    ],
)
def test_errors_name_the_argument(name, value):
    with pytest.raises((TypeError, ValueError), match=f"^{name} must"):
        soft_nms(**{"boxes": torch.zeros(3, 4), "scores": torch.zeros(3), name: value})
