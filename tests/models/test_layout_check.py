"""MMDetection's own parts, put on a matrix."""

import pytest
import torch
from mmdet.registry import MODELS
from support import FAMILIES, random_boxes, sample, tiny

from mmdet_matrixnets.config import load_config
from mmdet_matrixnets.errors import InputError
from mmdet_matrixnets.models import check_layout

ANCHORS = {"anchor_generator": {"type": "MatrixAnchorGenerator", "scales": [4]}}
SQUARE = {"type": "AnchorGenerator", "scales": [4], "ratios": [1], "strides": [8, 16, 32, 64, 128]}


def config(name=FAMILIES[2], **options):
    cfg = load_config(name)
    cfg.merge_from_dict(tiny(name) | {f"model.{key}": value for key, value in options.items()})
    return cfg.model


def with_head(kind, layers=19, **settings):
    cfg = config(**{"layout.layers": layers})
    cfg.bbox_head = {
        "type": kind,
        "num_classes": 2,
        "in_channels": 8,
        "feat_channels": 32,
    } | settings
    return cfg


@pytest.mark.parametrize(
    ("kind", "layers", "settings", "remedy"),
    [
        ("FCOSHead", 19, {}, "square strides.*XGFLHead.*layers=5"),
        ("FCOSHead", 19, {"strides": [8] * 19}, "square strides"),
        ("FCOSHead", 5, {"strides": [4, 8, 16, 32, 64]}, "Give it those strides"),
        ("FCOSHead", [(1, 1), (2, 2)], {"strides": [8, 16]}, "regress_ranges for 5"),
        ("FoveaHead", 13, {}, "square strides"),
        ("YOLOXHead", 19, {}, "square strides"),
        ("GFLHead", 19, ANCHORS, "square strides"),
        ("RTMDetHead", 19, ANCHORS, "square strides"),
        ("CenterNetHead", 5, {}, "one level"),
        ("RetinaHead", 19, {"anchor_generator": SQUARE}, "MatrixAnchorGenerator"),
        ("XRetinaHead", 19, {"anchor_generator": SQUARE}, "MatrixAnchorGenerator"),
        ("SSDHead", 19, ANCHORS | {"in_channels": [8] * 5}, "in_channels for 5"),
        ("RetinaSepBNHead", 19, ANCHORS | {"num_ins": 5}, "num_ins for 5.*19"),
    ],
)
def test_a_head_that_would_misread_the_layers_is_refused(kind, layers, settings, remedy):
    with pytest.raises(InputError, match=f"model.bbox_head: {kind} .*{remedy}"):
        MODELS.build(with_head(kind, layers, **settings))


@pytest.mark.parametrize(
    ("kind", "layers", "settings"),
    [
        ("FCOSHead", 5, {"strides": SQUARE["strides"]}),
        ("RetinaHead", 5, {"anchor_generator": SQUARE}),
        ("RetinaHead", 19, ANCHORS),
        ("RetinaSepBNHead", 13, ANCHORS | {"num_ins": 13}),
        ("ATSSHead", 19, ANCHORS | {"loss_bbox": {"type": "GIoULoss"}}),
    ],
)
def test_a_head_that_is_accepted_learns_from_every_layer(kind, layers, settings):
    cfg = with_head(kind, layers, **settings)
    if kind == "ATSSHead":
        cfg.train_cfg.assigner = {"type": "ATSSAssigner", "topk": 9}
    model, shape = MODELS.build(cfg), (64, 96)
    maps = [x.detach().requires_grad_() for x in model.extract_feat(torch.randn(2, 3, *shape))]
    losses = model.bbox_head.loss(maps, [sample(shape, random_boxes(3, shape))] * 2)
    assert len(torch.autograd.grad(model.parse_losses(losses)[0], maps)) == layers


def test_a_two_stage_models_square_parts_need_the_diagonal():
    stock = load_config("mask_rcnn_r50_fpn").model
    cfg = config(FAMILIES[3])
    cfg.roi_head.mask_roi_extractor = stock.roi_head.mask_roi_extractor
    with pytest.raises(InputError, match=r"mask_roi_extractor.*Use MatrixRoIExtractor"):
        MODELS.build(cfg)
    cfg.rpn_head = stock.rpn_head
    with pytest.raises(InputError, match=r"rpn_head.*MatrixAnchorGenerator"):
        MODELS.build(cfg)
    cfg.layout.layers = 5
    MODELS.build(cfg)


def test_a_stock_detector_with_a_matrix_neck_can_be_checked():
    cfg = with_head("FCOSHead")
    cfg.type, cfg.neck.layout = "FCOS", cfg.pop("layout")
    with pytest.raises(InputError, match="square strides"):
        check_layout(MODELS.build(cfg))
    cfg.bbox_head = {"type": "XCenterHead", "num_classes": 2, "layout": {"layers": 13}}
    with pytest.raises(InputError, match="another layout"):
        check_layout(MODELS.build(cfg))
    cfg.neck = cfg.neck.pyramid
    cfg.bbox_head = with_head("FCOSHead").bbox_head
    check_layout(MODELS.build(cfg))


def test_flipping_needs_a_head_that_gives_candidates():
    cfg = with_head("RetinaHead", **ANCHORS)
    cfg.test_cfg.flip = True
    with pytest.raises(InputError, match="--tta"):
        MODELS.build(cfg)
