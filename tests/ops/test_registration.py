"""How the ops sit in PyTorch: opcheck, torch.compile, streams, and devices without kernels."""

import warnings

import pytest
import torch
from ops_cases import (
    DTYPES,
    STRIDES,
    assert_near,
    detections,
    each_device,
    move,
    needs_gpu,
    regions,
    upstream,
    with_gradients,
)

from mmdet_matrixnets.ops import _library, batched_soft_nms, matrix_roi_align, soft_nms

ops = torch.ops.matrixnets
FLAT_STRIDES = [float(stride) for pair in STRIDES for stride in pair]
RULE = (2, 0.3, 0.5, 1e-3, 20, 0, 6.0)
needs_cuda_library = pytest.mark.skipif(
    not any(_library.FOLDER.glob("_cuda*.so")), reason="installed without nvcc"
)


def opcheck(op, *args):
    assert set(torch.library.opcheck(op.default, args).values()) == {"SUCCESS"}


@each_device
@pytest.mark.parametrize("batched", [False, True])
def test_opcheck_soft_nms(device, batched):
    inputs = move(detections(50), device)
    opcheck(ops.soft_nms, *(torch.stack([t, t]) if batched else t for t in inputs), *RULE)
    inputs = (torch.stack([t, t]) if batched else t for t in inputs[:3])
    opcheck(ops.pairwise_nms, *inputs, 3, *RULE[1:])


@each_device
@pytest.mark.parametrize("dtype", [DTYPES[0], DTYPES[3]])
@pytest.mark.usefixtures("deterministic")
def test_opcheck_roi_align(device, dtype):
    features, rois, layers = move(regions(6, dtype=dtype), device)
    features[1] = features[1].contiguous(memory_format=torch.channels_last)
    features = [feature.requires_grad_() for feature in features]
    opcheck(ops.roi_align, features, rois, layers, FLAT_STRIDES, [2, 3], 0, True)
    shapes = [size for feature in features for size in feature.shape]
    grad = features[0].new_ones(6, 5, 2, 3)
    opcheck(
        ops.roi_align_backward, grad, shapes, [False, True, False], rois, layers, FLAT_STRIDES, 0
    )


@each_device
def test_compile_soft_nms(device):
    def both(boxes, scores, labels):
        batched = batched_soft_nms(boxes[None], scores[None], labels[None], max_num=45)
        return *soft_nms(boxes, scores, labels, min_score=0.3), *batched

    compiled = torch.compile(both, fullgraph=True, dynamic=True, backend="aot_eager")
    for count in (40, 60):
        inputs = move(detections(count)[:3], device)
        assert_near(compiled(*inputs), both(*inputs))


@each_device
def test_compile_roi_align(device):
    def pool(features, rois, layers):
        return matrix_roi_align(features, rois, layers, STRIDES, (2, 3))

    compiled = torch.compile(pool, fullgraph=True)
    for count, images in [(6, 2), (9, 3)]:
        inputs = move(regions(count, images=images), device)
        assert_near(with_gradients(compiled, *inputs), with_gradients(pool, *inputs))


def test_the_raw_ops_refuse_what_would_read_out_of_bounds():
    boxes, scores, labels, _ = detections(10)
    with pytest.raises(RuntimeError, match="labels has the wrong shape"):
        ops.soft_nms(boxes, scores, labels[:5], None, *RULE)
    with pytest.raises(RuntimeError, match="scores has the wrong dtype"):
        ops.soft_nms(boxes, scores.float(), None, None, *RULE)
    features, rois, layers = regions(4)
    too_many_channels = rois.new_empty(4, 6, 2, 2)
    with pytest.raises(RuntimeError, match="features has the wrong shape"):
        ops.roi_align_forward_into(features, rois, layers, FLAT_STRIDES, 0, True, too_many_channels)


@each_device
def test_the_routes_without_kernels_agree_and_warn_once(device):
    _library._warn_once.cache_clear()
    nms_inputs = move(detections(50), device)
    features, rois, layers = move(regions(6), device)
    expected = with_gradients(matrix_roi_align, features, rois, layers, STRIDES, 2)
    output, *grads = (torch.zeros_like(tensor) for tensor in expected)
    options = (rois, layers, FLAT_STRIDES, 0, True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        kept = _library.without_kernel("soft_nms", *nms_inputs, *RULE)
        _library.without_kernel("roi_align_forward_into", features, *options, output)
        grad = upstream(output)
        _library.without_kernel("roi_align_backward_into", grad, *options, False, grads)
    assert ["slower" in str(warning.message) for warning in caught] == [True]
    assert_near(kept, ops.soft_nms(*nms_inputs, *RULE))
    assert_near([output, *grads], expected)


@needs_gpu
@needs_cuda_library
def test_the_cuda_library_is_in_use():
    """Otherwise every other CUDA test would take the routes without kernels."""
    assert _library.CUDA_LIBRARY is not None


@needs_gpu
@needs_cuda_library
@pytest.mark.parametrize("index", sorted({0, max(torch.cuda.device_count() - 1, 0)}))
def test_cuda_kernels_use_the_current_stream_and_never_wait(index):
    """Capturing a graph fails if work goes to another stream or the host synchronises."""
    device = torch.device("cuda", index)
    boxes, scores = (t[None].to(device) for t in detections(500)[:2])
    features, rois, layers = move(regions(20), device)

    def run():
        pooled = matrix_roi_align(features, rois, layers, STRIDES, 3, validate_indices=False)
        return [pooled, *batched_soft_nms(boxes, scores, max_num=20)]

    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device), torch.cuda.graph(graph, stream=torch.cuda.Stream(device)):
        captured = run()
    for tensor in (scores, *features):
        tensor.mul_(0.5)
    graph.replay()
    torch.cuda.synchronize(device)
    assert_near(captured, run())
