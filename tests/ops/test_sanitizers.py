"""The real kernel source under AddressSanitizer and ThreadSanitizer, with no GPU."""

import functools

import ops_reference as reference
import pytest
import torch
from ops_cases import (
    DEGENERATE,
    DTYPES,
    ENORMOUS,
    METHODS,
    NOT_FINITE,
    STRIDES,
    as_rois,
    assert_near,
    detections,
    regions,
    upstream,
    with_gradients,
)
from ops_shim import Program, SanitizerError

each_build = pytest.mark.parametrize("build", ["cuda-address", "cuda-thread", "cpu-address"])


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    return functools.cache(lambda build: Program(tmp_path_factory.mktemp(build), *build.split("-")))


def check_soft_nms(program, method="gaussian", dtype=torch.float32, shape=(2, 150), max_num=6):
    images = [detections(shape[1], dtype=dtype, seed=seed) for seed in range(shape[0])]
    boxes, scores, labels, weights = map(torch.stack, zip(*images, strict=True))
    hostile = torch.tensor(NOT_FINITE + ENORMOUS[:1] + DEGENERATE)[: shape[1]]
    boxes[0, : len(hostile)], scores[0, : len(hostile) : 4] = hostile, 1
    labels[1:2, 3:] = -1
    if method == "hard":
        labels = weights = None
    dets, keep, counts = program.soft_nms(boxes, scores, labels, weights, method, max_num)
    for b, count in enumerate(counts):
        own = [None if tensor is None else tensor[b] for tensor in (boxes, scores, labels, weights)]
        options = {"method": method, "max_num": max_num, "offset": 1, "merge_weights": own.pop()}
        assert_near([dets[b, :count], keep[b, :count]], reference.soft_nms(*own, **options))
        assert (keep[b, count:] == -1).all()
        assert (dets[b, count:] == 0).all()


def check_roi_align(program, dtype=torch.float32, layout=torch.contiguous_format, ratio=0):
    features, rois, layers = regions(12, channels=35, dtype=dtype)
    large = as_rois([*DEGENERATE, [-9e3, -7e3, 8e3, 9e3], [-6, -6, 94, 70]], rois.dtype)
    rois, layers = torch.cat([rois, large]), torch.cat([layers, torch.zeros(len(large)).long()])
    exact = [feature.double() for feature in features]
    expected, *grads = with_gradients(
        reference.matrix_roi_align, exact, rois, layers, STRIDES, (3, 4), ratio
    )
    # These give zeros: hostile boxes, and then image and layer indices just out of range.
    void = as_rois(NOT_FINITE + ENORMOUS + [[0, 0, 50, 50]] * 4, rois.dtype)
    void[-4:-2, 0] = torch.tensor([-1, 2])
    rois = torch.cat([rois, void])
    layers = torch.cat([layers, torch.tensor([0] * (len(void) - 2) + [-1, 3])])
    expected = torch.cat([expected, expected.new_zeros(len(void), 35, 3, 4)])

    features = [feature.contiguous(memory_format=layout) for feature in features]
    output = torch.full_like(expected, torch.nan, dtype=dtype)
    program.roi_align("forward", features, output, rois, layers, STRIDES, ratio)
    assert_near(output, expected)
    for step in ("backward", "deterministic"):
        if program.backend == "cuda":
            results = [torch.zeros_like(feature, dtype=rois.dtype) for feature in features]
        else:
            results = [torch.full_like(feature, torch.nan) for feature in features]
        program.roi_align(step, results, upstream(output), rois, layers, STRIDES, ratio)
        assert_near(results, grads)


@each_build
@pytest.mark.parametrize(("method", "dtype"), list(zip(METHODS, DTYPES[:2] * 2, strict=True)))
def test_soft_nms(programs, build, method, dtype):
    check_soft_nms(programs(build), method, dtype)


@each_build
@pytest.mark.parametrize(("shape", "max_num"), [((1, 0), 0), ((5, 40), 40), ((1, 4500), 3)])
def test_soft_nms_sizes(programs, build, shape, max_num):
    """No boxes, more images than blocks, and the largest block."""
    check_soft_nms(programs(build), shape=shape, max_num=max_num)


def test_soft_nms_rebuilds_its_tree(programs):
    check_soft_nms(programs("cpu-address"), "hard", shape=(1, 4500), max_num=4500)


@each_build
@pytest.mark.parametrize("dtype", DTYPES)
def test_roi_align(programs, build, dtype):
    check_roi_align(programs(build), dtype)


@each_build
def test_roi_align_channels_last_with_fixed_sampling(programs, build):
    check_roi_align(programs(build), layout=torch.channels_last, ratio=2)


@pytest.mark.parametrize(
    ("name", "comment", "check"),
    [
        ("soft_nms.cu", "Every warp has written", check_soft_nms),
        # With merging, the two reductions' other barriers would stand in for this one.
        ("soft_nms.cu", "Every warp has read", functools.partial(check_soft_nms, method="hard")),
        ("roi_align.cu", "The next RoI", check_roi_align),
    ],
)
def test_a_removed_barrier_is_caught(programs, monkeypatch, name, comment, check):
    program = programs("cuda-thread")
    program.mutate(monkeypatch, name, f"__syncthreads();  // {comment}", "//")
    with pytest.raises(SanitizerError, match="ThreadSanitizer: data race"):
        check(program)


@pytest.mark.parametrize(
    ("name", "bound", "check"),
    [
        ("soft_nms.cu", "row < image.max_num", check_soft_nms),
        ("roi_align.cu", "i < args.count * per_roi", check_roi_align),
    ],
)
def test_an_off_by_one_is_caught(programs, monkeypatch, name, bound, check):
    program = programs("cuda-address")
    program.mutate(monkeypatch, name, bound, bound.replace("<", "<="))
    with pytest.raises(SanitizerError, match="AddressSanitizer: heap-buffer-overflow"):
        check(program)
