"""Seeded inputs, shared by the tests of the CPU kernels, the CUDA kernels and the CUDA shim."""

import math
from pathlib import Path

import pytest
import torch
from hypothesis import settings

ROOT = Path(__file__).parents[2]
METHODS = ["gaussian", "linear", "naive", "hard"]
DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
STRIDES = [(4, 4), (4, 8), (16, 8)]
TOLERANCES = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
each_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)

INF, NAN = math.inf, math.nan
NOT_FINITE = [[NAN, 0, 9, 9], [0, 0, 9, NAN], [0, -INF, 9, 9], [-INF, -INF, INF, INF], [NAN] * 4]
ENORMOUS = [[-3e38, -3e38, 3e38, 3e38], [0, 0, 1e30, 1e30], [1e20, 1e20, 2e20, 2e20]]
DEGENERATE = [[30, 30, 10, 10], [10, 30, 30, 10], [20, 20, 20, 20], [20, 10, 20, 30]]


def detections(count, classes=3, dtype=torch.float64, seed=0, extent=100):
    """Boxes, scores, labels and merge weights."""
    generator = torch.Generator().manual_seed(seed)
    values = torch.rand(count, 7, generator=generator, dtype=torch.float64)
    corners = values[:, :2] * extent
    boxes = torch.cat([corners, corners + 5 + values[:, 2:4] * 40], 1)
    labels = torch.randint(classes, (count,), generator=generator)
    return boxes.to(dtype), values[:, 4].to(dtype), labels, values[:, 5:].to(dtype)


def regions(count, channels=5, dtype=torch.float64, seed=0, images=2):
    """Features of a 64 x 88 image at STRIDES, and RoIs and layers. Some RoIs cross the border."""
    generator = torch.Generator().manual_seed(seed)
    features = [
        torch.randn(images, channels, 64 // sy, 88 // sx, generator=generator).to(dtype)
        for sy, sx in STRIDES
    ]
    values = torch.rand(count, 5, generator=generator, dtype=torch.float64)
    corners = values[:, 1:3] * 90 - 20
    rois = torch.cat([(values[:, :1] * images).floor(), corners, corners + values[:, 3:] * 70], 1)
    layers = torch.randint(len(STRIDES), (count,), generator=generator)
    return features, rois if dtype == torch.float64 else rois.float(), layers


def as_rois(boxes, dtype=torch.float32):
    return torch.tensor([[0, *box] for box in boxes], dtype=dtype)


def move(values, device):
    if isinstance(values, (list, tuple)):
        return [move(value, device) for value in values]
    return values.to(device) if isinstance(values, torch.Tensor) else values


def assert_near(actual, expected, dtype=None):
    """Compares tensors or lists of them, as closely as `dtype` or else their own dtype allows."""
    if isinstance(actual, torch.Tensor):
        actual, expected = [actual], [expected]
    for ours, theirs in zip(actual, expected, strict=True):
        tolerance = TOLERANCES.get(dtype or ours.dtype, 0)
        torch.testing.assert_close(
            ours.cpu().double(), theirs.cpu().double(), atol=tolerance, rtol=tolerance
        )


def assert_padded(actual, expected):
    """Compares one image's result of `batched_soft_nms` with that of `soft_nms`."""
    (dets, keep, count), size = actual, len(expected[1])
    assert count == size
    assert_near([dets[:size], keep[:size]], expected)
    assert not dets[size:].any()
    assert (keep[size:] == -1).all()


def upstream(output):
    """A fixed, irregular gradient for `output`, exact in every dtype."""
    generator = torch.Generator().manual_seed(1)
    return (torch.randint(-8, 9, output.shape, generator=generator) / 8).to(output)


def with_gradients(function, features, *args, **kwargs):
    """The output of an RoIAlign, followed by the gradient of each map."""
    features = [feature.detach().requires_grad_() for feature in features]
    output = function(features, *args, **kwargs)
    return [output.detach(), *torch.autograd.grad(output, features, upstream(output))]
