import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import FAMILIES, build_model, tiny

from mmdet_matrixnets.compat.strided_conv import StridedConv2d, guard_strided_convs


@settings(max_examples=150)
@given(
    st.sampled_from([torch.float32, torch.bfloat16]),
    st.sampled_from([8, 15, 16, 24, 64]),
    st.sampled_from([1, 3]),
    st.sampled_from([(2, 2), (1, 2), (2, 1)]),
    st.tuples(*[st.sampled_from([1, 2, 5, 64])] * 2),
)
def test_outputs_and_gradients_are_those_in_float64(dtype, channels, kernel, stride, shape):
    conv = torch.nn.Conv2d(channels, 16, kernel, stride, kernel // 2)
    x, exact, results = torch.randn(2, channels, *shape), copy.deepcopy(conv).double(), []
    guard_strided_convs(conv.to(dtype, memory_format=torch.channels_last))
    for module in (conv, exact):
        given = x.to(module.weight.dtype, memory_format=torch.channels_last).requires_grad_()
        y = module(given)
        results.append([y, *torch.autograd.grad(y.square().sum(), [given, module.weight])])
    for ours, expected in zip(*results, strict=True):
        assert ours.shape == expected.shape
        assert (ours - expected).abs().max() <= 0.05 * expected.abs().max()


@pytest.mark.parametrize("name", [FAMILIES[0], FAMILIES[3]])
def test_detectors_are_guarded(name):
    convs = [m for m in build_model(name, tiny(name)).modules() if isinstance(m, torch.nn.Conv2d)]
    assert {type(conv) for conv in convs if conv.stride != (1, 1)} == {StridedConv2d}
