import copy
import pickle

import pytest
import torch
from support import FAMILIES, build_model, sample, tiny
from torch import nn
from torch.testing import assert_close

from mmdet_matrixnets.compat.guards import guard_model
from mmdet_matrixnets.compat.strided_conv import StridedConv2d


class BatchNormAct(nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x).relu()


def guarded(norm):
    for value in norm.state_dict().values():
        if value.ndim:
            value.uniform_(0.5, 2)
    twin = copy.deepcopy(norm)
    guard_model(twin)
    guard_model(twin)
    return twin


@pytest.mark.parametrize("kind", [nn.BatchNorm2d, nn.SyncBatchNorm, BatchNormAct])
def test_one_value_gets_the_running_statistics_and_more_their_own(kind):
    plain = kind(4)
    norm = guarded(plain)
    for shape, training in [((1, 4, 1, 1), False), ((2, 4, 1, 1), True), ((1, 4, 1, 3), True)]:
        x = torch.randn(shape, requires_grad=True)
        outputs = norm(x), plain.train(training)(x)
        assert_close(*outputs)
        assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in outputs))
        assert_close(norm.state_dict(), plain.state_dict())
        assert norm.training


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    "plain", [nn.BatchNorm2d(4, track_running_stats=False), nn.GroupNorm(4, 4)], ids=["BN", "GN"]
)
def test_without_running_statistics_one_value_gives_the_bias(plain, training):
    norm = guarded(plain).train(training)
    assert_close(norm(torch.randn(1, 4, 1, 1)), plain.bias.view(1, 4, 1, 1), rtol=0, atol=1e-3)


def test_a_frozen_norm_stays_frozen_and_a_failed_call_leaves_one_training():
    norm = pickle.loads(pickle.dumps(guarded(nn.BatchNorm2d(4))))
    with pytest.raises(RuntimeError):
        norm(torch.randn(1, 5, 1, 1))
    assert norm.training
    norm.eval()(torch.randn(1, 4, 1, 1))
    assert not norm.training


def stock_retinanet():
    options = {key.replace("pyramid.", ""): value for key, value in tiny("retina").items()}
    del options["model.neck.channels"]
    model = build_model("retinanet_r50_fpn_1anchor", options | {"model.backbone.norm_eval": False})
    guard_model(model)
    assert type(model.backbone.conv1) is StridedConv2d
    return model


@pytest.mark.parametrize("name", [*FAMILIES, "stock"])
def test_a_batch_of_one_small_image_trains(name):
    model = stock_retinanet() if name == "stock" else build_model(name, tiny(name))
    model.train()
    losses = model.loss(torch.randn(1, 3, 32, 32), [sample((32, 32), [[4, 4, 24, 24]])])
    model.parse_losses(losses)[0].backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_a_depthwise_convolution_trains_in_fp32_under_autocast():
    conv = torch.nn.Conv2d(4, 4, 5, 2, 2, groups=4)
    x = torch.randn(1, 4, 9, 9).bfloat16()
    expected = conv(x.float())
    guard_model(conv)
    with torch.autocast("cpu", torch.bfloat16):
        assert conv(x).equal(expected.bfloat16())
