import copy
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.models.task_modules import ATSSAssigner
from mmdet.registry import MODELS
from mmengine.structures import InstanceData
from support import build_model, instances, map_shapes, random_boxes, sample, tiny
from torch.testing import assert_close

from mmdet_matrixnets.config import load_config
from mmdet_matrixnets.matrix import MatrixLayout
from mmdet_matrixnets.models import MatrixAnchorGenerator, MatrixATSSAssigner

SHAPE = (160, 224)


def anchors_of(layout, shape=SHAPE):
    by_layer = MatrixAnchorGenerator(layout, scales=[4]).grid_priors(
        map_shapes(layout, shape), device="cpu"
    )
    return InstanceData(priors=torch.cat(by_layer)), list(map(len, by_layer))


def test_with_five_layers_it_is_gfl():
    shared = {
        "model.test_cfg.nms_pre": 30,
        "model.bbox_head.norm_cfg": {"type": "GN", "num_groups": 2},
    }
    options = tiny("xgfl", 3) | shared | {"model.layout.layers": 5}
    cfg = load_config("xgfl_r50_x19")
    cfg.merge_from_dict(options)
    stock_cfg = load_config("mmdet::gfl/gfl_r50_fpn_1x_coco.py").model
    cfg.model.bbox_head.update(
        reg_max=16, anchor_generator={"type": "MatrixAnchorGenerator", "scales": [8]}
    )
    cfg.model.train_cfg, cfg.model.test_cfg.nms = stock_cfg.train_cfg, stock_cfg.test_cfg.nms
    ours = MODELS.build(cfg.model).bbox_head
    stock_cfg.bbox_head.update(
        num_classes=3, in_channels=8, feat_channels=8, norm_cfg=ours.norm_cfg
    )
    stock = MODELS.build(
        stock_cfg.bbox_head | {"train_cfg": stock_cfg.train_cfg, "test_cfg": cfg.model.test_cfg}
    )
    for parameter in stock.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    weights = {key: torch.zeros_like(value) for key, value in ours.state_dict().items()}
    ours.load_state_dict(
        weights | {k.replace(".gn.", ".norms.0."): v for k, v in stock.state_dict().items()}
    )

    maps = [torch.randn(2, 8, *shape) for shape in map_shapes(ours.layout, SHAPE)]
    samples = [sample(SHAPE, random_boxes(9, SHAPE), torch.randint(3, (9,))) for _ in range(2)]
    expected = {key: sum(losses) for key, losses in stock.loss(maps, samples).items()}
    assert_close(ours.loss(maps, samples), expected, rtol=1e-4, atol=1e-4)
    with torch.no_grad():
        results = [head.predict(maps, copy.deepcopy(samples)) for head in (ours, stock)]
    for a, b in zip(*results, strict=True):
        assert len(b) > 10
        assert_close(a.to_dict(), b.to_dict(), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("count", [0, 2])
def test_the_fast_heads_windows_give_its_dense_boxes(count):
    head = build_model(
        "xgfl_r50_x19_fast", tiny("xgfl", 2) | {"model.test_cfg.nms_pre": 1}
    ).bbox_head
    for parameter in head.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    maps = [torch.randn(1, 8, *shape) for shape in map_shapes(head.layout, (512, 512))]
    sum(head.loss(maps, [sample((512, 512), random_boxes(count, (512, 512)))]).values()).backward()
    assert all(parameter.grad.isfinite().all() for parameter in head.parameters())
    found = head.candidates(maps)
    for box, logits, bins, (sy, sx) in zip(
        found.boxes, *head(maps), head.layout.strides, strict=True
    ):
        y, x = divmod(int(logits.amax(1).argmax()), logits.shape[-1])
        left, top, right, bottom = head.integral(bins[0, :, y, x])[0].tolist()
        expected = [(x - left) * sx, (y - top) * sy, (x + right) * sx, (y + bottom) * sy]
        assert box.tolist() == pytest.approx(expected, abs=0.01)


def test_distances_are_in_each_layers_own_strides():
    options = tiny("xgfl", 1) | {"model.layout.layers": [(2, 4)], "model.test_cfg.nms": None}
    head = build_model("xgfl_r50_x19", options).bbox_head
    torch.nn.init.zeros_(head.gfl_reg.weight)
    # Certain of 1, 2, 3 and 4 cells to the left, top, right and bottom.
    head.gfl_reg.bias.data = 99 * torch.eye(head.reg_max + 1)[1:5].flatten()
    (found,) = head.predict([torch.zeros(1, 8, 1, 1)], [sample(SHAPE)])
    assert found.bboxes.tolist() == [[-64, -32, 192, 64]]


@pytest.mark.parametrize("seed", range(5))
def test_with_every_layer_the_assigner_is_atss(seed):
    torch.manual_seed(seed)
    layout = MatrixLayout(5)
    anchors, counts = anchors_of(layout)
    ours = MatrixATSSAssigner(layout, tolerance=math.inf, spread=1)
    for box in random_boxes(20, SHAPE):
        truth = instances(box)
        found, expected = (
            a.assign(anchors, counts, truth).gt_inds for a in (ours, ATSSAssigner(9))
        )
        assert found.equal(expected) if expected.any() else found.sum() == 1


@given(st.sampled_from([5, 13, 19]), *[st.integers(0, 100)] * 2, *[st.integers(1, 400)] * 2)
def test_every_box_is_learnt_and_only_on_its_own_layers(layers, x, y, width, height):
    layout = MatrixLayout(layers)
    anchors, counts = anchors_of(layout, (512, 512))
    truth = instances([x, y, x + width, y + height])
    result = MatrixATSSAssigner(layout, tolerance=0).assign(anchors, counts, truth)
    used = torch.tensor([part.any() for part in result.gt_inds.split(counts)])
    assert used.any()
    assert not (used & ~layout.assign(torch.tensor([[height, width]]))[0]).any()


def test_crowds_are_ignored():
    layout = MatrixLayout([(1, 1)])
    anchors, counts = anchors_of(layout)
    result = MatrixATSSAssigner(layout).assign(
        anchors, counts, instances([]), instances([44, 44, 84, 84])
    )
    ignored = anchors.priors[result.gt_inds == -1]
    assert [48, 48, 80, 80] in ignored.tolist()
    assert ((ignored[:, :2] + 16 >= 44) & (ignored[:, :2] + 16 <= 84)).all()
