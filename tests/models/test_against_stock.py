"""On the diagonal alone, the matrix models are MMDetection's."""

import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox2roi, bbox_overlaps
from support import build_model, map_shapes, random_boxes, sample, tiny
from torch.testing import assert_close

from mmdet_matrixnets.config import load_config
from mmdet_matrixnets.matrix import MatrixLayout
from mmdet_matrixnets.models import MatrixAnchorGenerator, MatrixRoIExtractor

SHAPE = (160, 224)


@pytest.mark.parametrize(("ours", "theirs"), [("x19", "1anchor"), ("x19_3anchors", "3anchors")])
def test_xretinanet_with_five_layers_is_retinanet(ours, theirs):
    options = tiny("retina", 3) | {"model.test_cfg.nms_pre": 30}
    model = build_model(f"xretinanet_r50_{ours}", options | {"model.layout.layers": 5})
    options = {key.replace("pyramid.", ""): value for key, value in options.items()}
    del options["model.neck.channels"]
    stock = build_model(f"retinanet_r50_fpn_{theirs}", options)
    for parameter in stock.bbox_head.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.load_state_dict(
        {key.replace("neck.", "neck.pyramid."): value for key, value in stock.state_dict().items()}
    )
    images = torch.randn(2, 3, *SHAPE)
    samples = [sample(SHAPE, random_boxes(9, SHAPE), torch.randint(3, (9,))) for _ in images]
    close = {"rtol": 1e-4, "atol": 1e-3}
    assert_close(model(images, mode="tensor"), stock(images, mode="tensor"), **close)
    expected = {key: sum(losses) for key, losses in stock.loss(images, samples).items()}
    assert_close(model.loss(images, samples), expected, **close)
    with torch.no_grad():
        results = [each.eval().predict(images, copy.deepcopy(samples)) for each in (model, stock)]
    for a, b in zip(*results, strict=True):
        assert len(b.pred_instances) > 10
        assert_close(a.pred_instances.to_dict(), b.pred_instances.to_dict(), **close)


def test_xretinanet_has_the_parameters_of_the_thesis():
    with torch.device("meta"):
        model = MODELS.build(load_config("xretinanet_r50_x19").model)
    counted = (m for m in model.modules() if isinstance(m, torch.nn.Conv2d))
    assert sum(p.numel() for conv in counted for p in conv.parameters()) == 37_546_772


def test_anchors_have_the_shape_of_their_layer():
    generator = MatrixAnchorGenerator({"layers": [(2, 4)]}, scales=[4])
    (anchors,) = generator.grid_priors([(2, 3)], device="cpu")
    assert anchors[5].tolist() == [128 - 128, 16 - 32, 128 + 128, 16 + 32]


def test_the_roi_extractor_with_five_layers_is_the_stock_one():
    extractor = MatrixRoIExtractor({"layers": 5, "base_stride": 4})
    stock = MODELS.build(load_config("mask_rcnn_r50_fpn").model.roi_head.bbox_roi_extractor)
    stock.out_channels = 3
    maps = [
        torch.randn(2, 3, *s, requires_grad=True) for s in map_shapes(extractor.layout, (800, 900))
    ]
    on_boundaries = torch.tensor([[0, 0, 112, 112], [8, 8, 232, 232], [0, 0, 448, 112.0]])
    rois = bbox2roi([random_boxes(300, (800, 900)), on_boundaries])
    ours, theirs = extractor(maps, rois), stock(maps[:4], rois)
    assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    gradients = (torch.autograd.grad(x.square().sum(), maps[:4]) for x in (ours, theirs))
    assert_close(*gradients, rtol=1e-3, atol=1e-3)


@given(st.sampled_from([13, 19, 25]), st.integers(1, 1000), st.integers(1, 1000))
def test_an_roi_is_pooled_from_the_layer_of_its_shape(layers, height, width):
    layout = MatrixLayout(layers, base_stride=4)
    maps = [torch.full((1, 1, 256, 256), float(index)) for index in range(len(layout))]
    pooled = MatrixRoIExtractor(layout, 1)(maps, torch.tensor([[0, 8, 8, 8.0 + width, 8 + height]]))
    chosen = layout.layers[round(pooled.item())]
    logs = [math.log2(side / 56) for side in (height, width)]
    own = tuple(min(max(math.floor(log), 0), 3) + 1 for log in logs)
    if own in layout.layers:
        assert chosen == own
    else:
        distances = {
            p: math.dist(logs, (p[0] - 0.5, p[1] - 0.5)) for p in layout.layers if max(p) <= 4
        }
        assert distances[chosen] == pytest.approx(min(distances.values()), abs=1e-4)


def test_proposals_are_suppressed_across_layers():
    name = "xmask_rcnn_r18_x19_small"
    model = build_model(name, tiny(name))
    rpn, shapes = model.rpn_head, map_shapes(model.layout, SHAPE)
    logits = [torch.randn(1, 1, *shape) for shape in shapes]
    # Every layer proposes the whole image.
    deltas = [torch.tensor([0.0, 0, 4, 4]).view(1, 4, 1, 1).expand(1, 4, *s) for s in shapes]
    (found,) = rpn.predict_by_feat(logits, deltas, batch_img_metas=[sample(SHAPE).metainfo])
    assert bbox_overlaps(found.bboxes, found.bboxes).tolist() == [[1]]


def test_rectangular_pooling_trains_and_predicts():
    name = "xmask_rcnn_r50_x19_pool5x10"
    model = build_model(name, tiny(name, 2))
    images, samples = torch.randn(1, 3, *SHAPE), [sample(SHAPE, random_boxes(4, SHAPE))]
    assert model.loss(images, samples)["loss_mask"] > 0
    with torch.no_grad():
        assert model(images, samples, mode="tensor")[0][2].shape[1:] == (2, 20, 40)
        assert model.eval().predict(images, samples)[0].pred_instances.masks.shape[1:] == SHAPE
