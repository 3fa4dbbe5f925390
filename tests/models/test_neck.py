import pytest
import torch
import torch.nn.functional as F
from support import TINY, build_model, map_shapes
from torch.testing import assert_close

from mmdet_matrixnets.models import MatrixNeck


def pyramid(channels=4):
    return [torch.randn(2, channels, -(-37 // 2**i), -(-50 // 2**i)) for i in range(5)]


def test_a_layer_is_its_diagonal_convolved_repeatedly():
    neck, levels = MatrixNeck({"layers": 25}, channels=4), pyramid()
    for (row, column), output in zip(neck.layout.layers, neck(levels), strict=True):
        x = levels[min(row, column) - 1]
        conv, stride = (neck.wide_conv, (1, 2)) if column > row else (neck.tall_conv, (2, 1))
        for _ in range(abs(row - column)):
            x = F.conv2d(x, conv.conv.weight, conv.conv.bias, stride, 1)
        assert_close(output, x)


@pytest.mark.parametrize("shape", [(33, 1001), (1, 1), (130, 67)])
@pytest.mark.parametrize(
    "options",
    [
        {"model.layout.layers": 13},
        {"model.layout.layers": [(1, 4), (3, 2)]},
        {"model.neck.pyramid.type": "PAFPN"},
        {"model.layout.base_stride": 4, "model.neck.pyramid.start_level": 0},
    ],
    ids=str,
)
def test_maps_have_the_strides_of_the_layout(shape, options):
    model = build_model(options=TINY | options).eval()
    maps = model.extract_feat(torch.randn(1, 3, *shape))
    assert [x.shape[-2:] for x in maps] == map_shapes(model.layout, shape)


def test_another_backbone():
    backbone = {"_delete_": True, "type": "MobileNetV2", "out_indices": (1, 2, 4, 6)}
    options = {"model.backbone": backbone, "model.neck.pyramid.in_channels": [24, 32, 96, 320]}
    model = build_model(options=options).eval()
    maps = model.extract_feat(torch.randn(1, 3, 70, 90))
    assert [x.shape[-2:] for x in maps] == map_shapes(model.layout, (70, 90))


def test_a_pyramid_that_starts_at_another_stride_is_refused():
    model = build_model(options=TINY | {"model.layout.base_stride": 4})
    with pytest.raises(ValueError, match="base_stride"):
        model.extract_feat(torch.randn(2, 3, 64, 64))


def test_a_short_pyramid_is_refused():
    with pytest.raises(ValueError, match="5 levels, got 4"):
        MatrixNeck({"layers": 5}, channels=4)(pyramid()[:4])


def test_each_layer_keeps_its_own_batch_statistics():
    neck = MatrixNeck({"layers": 13}, 4, norm_cfg={"type": "BN"}, act_cfg={"type": "ReLU"})
    neck(pyramid())
    norms = [m for m in neck.modules() if isinstance(m, torch.nn.BatchNorm2d)]
    assert [int(norm.num_batches_tracked) for norm in norms] == [1] * 8
