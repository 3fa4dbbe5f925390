import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmcv.cnn import ConvModule
from mmdet.models.backbones.resnet import BasicBlock
from mmdet.registry import MODELS
from support import build_model, map_shapes, sample
from torch import nn
from torch.testing import assert_close

from mmdet_matrixnets.matrix import MatrixLayout
from mmdet_matrixnets.models.layers import CellGrid, TiledConv2d
from mmdet_matrixnets.models.speedups import prepare_for_inference
from mmdet_matrixnets.models.task_modules.peaks import find_peaks


@pytest.mark.parametrize(
    ("cfg", "left"),
    [
        ({"type": "ResNet", "depth": 18, "base_channels": 4}, 0),
        ({"type": "ResNetV1d", "depth": 50, "base_channels": 4}, 0),
        ({"type": "PreNormResNet", "depth": 50, "base_channels": 4}, 3),
        ({"type": "CSPNeXt", "widen_factor": 0.125, "deepen_factor": 0.2}, 0),
        ({"type": "TimmBackbone", "name": "mobilenetv4_conv_small_035"}, 0),
        ({"type": "TimmBackbone", "name": "test_efficientnet"}, 0),
    ],
)
def test_folding_changes_no_output(cfg, left):
    model = MODELS.build(cfg).double()
    for name, value in model.state_dict().items():
        if value.ndim == 1:
            value.uniform_(*((0.5, 1) if name.endswith(("var", "weight")) else (-0.5, 0.5)))
    folded = copy.deepcopy(model)
    prepare_for_inference(folded)
    model.eval()
    image = torch.randn(1, 3, 64, 64).double()
    assert_close(folded(image), model(image))
    assert sum(isinstance(module, nn.BatchNorm2d) for module in folded.modules()) == left


class BatchNormAct(nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x).relu()


class RenamedBatchNorm(nn.BatchNorm2d):
    pass


class PreActivationBlock(BasicBlock):
    def forward(self, x):
        return x + self.conv2(self.norm2(self.conv1(self.norm1(x).relu())).relu())


def conv():
    return nn.Conv2d(4, 4, 1)


@pytest.mark.parametrize(
    ("make", "left"),
    [
        (lambda: nn.Sequential(conv(), BatchNormAct(4)), 1),
        (lambda: nn.Sequential(conv(), RenamedBatchNorm(4)), 0),
        (lambda: nn.Sequential(conv(), act := nn.Tanh(), conv(), act, nn.BatchNorm2d(4)), 1),
        (lambda: nn.Sequential(conv(), nn.BatchNorm2d(4, track_running_stats=False)), 1),
        (lambda: PreActivationBlock(4, 4), 2),
        (lambda: ConvModule(4, 4, 1, norm_cfg={"type": "BN"}, with_spectral_norm=True), 1),
        (lambda: ConvModule(4, 4, 1, norm_cfg={"type": "BN"}, efficient_conv_bn_eval=True), 1),
    ],
)
@torch.no_grad()
def test_only_a_plain_norm_right_after_a_plain_convolution_is_folded(make, left):
    model, image = make(), torch.randn(2, 4, 5, 5)
    for _ in range(9):
        model(3 * image + 1)
    expected = model.eval()(image)
    prepare_for_inference(model)
    assert_close(model(image), expected)
    assert sum(isinstance(module, nn.BatchNorm2d) for module in model.modules()) == left


def test_wide_convolutions_are_tiled_and_others_left():
    model = nn.Sequential(nn.Conv2d(128, 4, 3, padding=1), nn.Conv2d(4, 4, 3, 2, padding=1))
    image = torch.randn(2, 128, 45, 47)
    expected = model(image)
    prepare_for_inference(model)
    assert [type(conv) for conv in model] == [TiledConv2d, nn.Conv2d]
    assert_close(model(image), expected, rtol=0, atol=2e-5)


def test_a_narrower_convolution_without_a_bias_is_tiled_in_training():
    conv = TiledConv2d(64, 4, 3, padding=1, bias=False)
    image = torch.randn(2, 64, 61, 67, requires_grad=True)
    tiled, plain = conv(image), nn.functional.conv2d(image, conv.weight, padding=1)
    assert type(tiled.grad_fn) is not type(plain.grad_fn)
    tiled, plain = tiled.mul_(2), 2 * plain  # An activation may work in place.
    upstream, inputs = torch.randn_like(plain), [image, conv.weight]
    ours, theirs = ([y, *torch.autograd.grad(y, inputs, upstream)] for y in (tiled, plain))
    for own, expected in zip(ours, theirs, strict=True):
        assert_close(own, expected, rtol=0, atol=5e-5 * expected.std().item())


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("count", [0, 2])
@torch.no_grad()
def test_pointwise_convolutions_change_no_output(layout, count):
    model = nn.Sequential(nn.Conv2d(8, 5, 1), nn.Conv2d(5, 3, 1, bias=False))
    image = torch.randn(count, 8, 9, 7).contiguous(memory_format=layout)[:, :, 1:]
    expected = model(image)
    prepare_for_inference(model)
    assert_close(model(image), expected)


@given(st.integers(1, 40), st.integers(1, 5), st.integers(0, 99))
def test_peaks_are_the_best_of_a_full_sort(count, channels, seed):
    torch.manual_seed(seed)
    layout = MatrixLayout([(1, 1), (1, 3)])
    logits = [torch.randn(2, channels, *shape) for shape in map_shapes(layout, (40, 60))]
    peaks = find_peaks(logits, CellGrid.of(logits, layout.strides), count)
    for layer, maps in enumerate(logits):
        for image, x in enumerate(maps):
            own = peaks.take((peaks.image == image) & (peaks.layer == layer))
            assert_close(own.score, x.flatten().sort(descending=True).values[:count].sigmoid())
            assert_close(x[own.channel, own.point[:, 1], own.point[:, 0]].sigmoid(), own.score)


def test_a_stock_head_places_its_boxes_in_fp32_under_mixed_precision():
    options = {"model.backbone.init_cfg": None, "model.test_cfg.score_thr": 0}
    model = build_model("retinanet_r50_fpn_1anchor", options)
    torch.nn.init.zeros_(model.bbox_head.retina_reg.weight)
    prepare_for_inference(model)
    maps = [torch.randn(1, 256, 1, 1280 // stride) for stride in (8, 16, 32, 64, 128)]
    with torch.no_grad(), torch.autocast("cpu"):
        (found,) = model.bbox_head.predict(maps, [sample((8, 1333))])
    assert found.bboxes.dtype == found.scores.dtype == torch.float32
    # The boxes are the anchors, on a grid of 8 pixels.
    assert len(found)
    assert not (found.bboxes[:, 0] % 8).any()
