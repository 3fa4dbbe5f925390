import copy

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from mmdet_matrixnets.compat.frozen_linear import FrozenLinear
from mmdet_matrixnets.compat.recast import recast_all


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("bias", [False, True])
def test_it_follows_its_weights_and_can_be_copied(mode, bias):
    torch.manual_seed(0)
    layer, x = nn.Linear(48, 70, bias).requires_grad_(False), torch.randn(2, 48, 9).mT
    recast_all(layer, FrozenLinear)
    assert type(layer) is FrozenLinear
    for assign in (False, False, True):
        plain = nn.Linear(48, 70, bias)
        layer.load_state_dict(plain.state_dict(), assign=assign)
        expected = plain(x)
        with mode(), torch.autocast("cpu", torch.bfloat16):
            assert_close(layer(x).float(), expected, atol=0.02, rtol=0)
        assert_close(copy.deepcopy(layer)(x), expected)
