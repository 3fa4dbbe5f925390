import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.registry import MODELS
from safetensors.torch import save_file
from support import ALIGNED, DEVICES, build_model, instances, map_shapes, sample, tiny
from torch.testing import assert_close

from mmdet_matrixnets.errors import InputError
from mmdet_matrixnets.matrix import MatrixLayout
from mmdet_matrixnets.models import XAlignedHead
from mmdet_matrixnets.models.layers import CellGrid
from mmdet_matrixnets.models.task_modules.task_alignment import align, nearby_cells

SHAPE = (64, 96)


def maps_of(layout, shape=SHAPE, batch=2):
    return [torch.randn(batch, 8, *each) for each in map_shapes(layout, shape)]


def test_the_packed_tower_finds_what_layer_by_layer_does():
    head = XAlignedHead(MatrixLayout(), 3, 8, test_cfg={"nms_pre": 50, "score_thr": 0}).eval()
    torch.nn.init.normal_(head.classifier.weight)
    maps = maps_of(head.layout)
    assert_close(head.candidates(maps), head.candidates_by_feat(*head(maps)))


@given(st.integers(0, 10**6))
def test_assignment_equals_a_plain_loop(seed):
    random = torch.Generator().manual_seed(seed)
    cells = torch.stack([torch.randperm(12, generator=random)[:6] for _ in range(4)])
    scores, ious = 0.1 + 0.9 * torch.rand(2, 4, 6, generator=random)
    is_allowed = torch.rand(4, 6, generator=random) < 0.7
    fits = [
        {int(c): (s**0.5 * i**6, i) for c, s, i, ok in zip(*row, strict=True) if ok}
        for row in zip(cells, scores, ious, is_allowed, strict=True)
    ]
    wanted = [dict(sorted(fit.items(), key=lambda item: -item[1][0])[:3]) for fit in fits]
    found = align(cells, is_allowed, scores, ious, 12, 3)
    for mine, row, quality in zip(wanted, *found, strict=True):
        won = {c: v for c, v in mine.items() if all(o.get(c, v)[1] <= v[1] for o in wanted)}
        best_fit, best_iou = (max((v[k] for v in won.values()), default=1) for k in (0, 1))
        expected = {c: float(fit / best_fit * best_iou) for c, (fit, _) in won.items()}
        given_cells = {c: q for c, q in zip(row.tolist(), quality.tolist(), strict=True) if q}
        assert given_cells == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("box", [(100, 33, 6100, 38), (8190, 61, 8192, 64), (3, 3, 4, 4)])
def test_any_box_gets_cells_that_can_reach_its_sides(box):
    layout = MatrixLayout([(1, column) for column in range(1, 9)] + [(2, 2)])
    grid = CellGrid(map_shapes(layout, (64, 8192)), layout.strides, torch.device("cpu"))
    box = torch.tensor([box], dtype=torch.float32)
    cells, is_allowed = nearby_cells(box, torch.zeros(1).long(), grid, layout, 4, 2)
    point, scale = grid.point[cells[is_allowed]], grid.scales[grid.layer[cells[is_allowed]]]
    distances = torch.cat([point - box[:, :2] / scale, box[:, 2:] / scale - point], 1)
    assert ((distances >= -1) & (distances <= 16)).all(1).any()


def test_a_cut_side_is_not_learnt_as_an_end():
    """Where a box ends beyond the crop changes nothing, and nor does predicting further out."""
    head = XAlignedHead(MatrixLayout(), 1, 8).eval()
    maps = maps_of(head.layout, batch=1)

    def losses(right):
        return head.loss(maps, [sample(SHAPE, [(50, 20, right, 40)])])

    assert_close(losses(120), losses(5000))
    with torch.no_grad():
        head.regressor[2].weight.zero_()
        right_side = head.regressor[2].bias.view(4, -1)[2]
        far = []
        for place in (-2, -1):
            right_side.zero_()[place] = 50
            far.append((losses(120), losses(96)))
    assert_close(far[0][0], far[1][0])
    assert far[0][1]["loss_bbox"] != far[1][1]["loss_bbox"]  # A true end does tell them apart.


def test_background_inside_a_crowd_costs_nothing_for_its_class():
    head = XAlignedHead(MatrixLayout(5), 2, 8).eval()
    torch.nn.init.zeros_(head.classifier.weight)
    plain, crowded = sample(SHAPE), sample(SHAPE)
    crowded.ignored_instances = instances([(0, 0, 96, 64)], [1])
    maps = maps_of(head.layout, batch=1)
    cells = sum(height * width for height, width in map_shapes(head.layout, SHAPE))
    for each, classes in ((plain, 2), (crowded, 1)):
        expected = classes * cells * math.log1p(0.0005)
        assert head.loss(maps, [each])["loss_cls"].item() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("boxes", [(), [(5, 5, 60, 9)]])
def test_every_weight_gets_a_gradient(boxes, device):
    """Several processes wait for all of them, even on a batch of backgrounds."""
    options = tiny(ALIGNED) | {"model.layout.layers": [(1, 1), (1, 2), (2, 2), (3, 3)]}
    model = build_model(ALIGNED, options).to(device)
    batch = [sample(SHAPE, boxes).to(device)] * 2
    with torch.autocast(device):
        losses = model.loss(torch.randn(2, 3, *SHAPE, device=device), batch)
    model.parse_losses(losses)[0].backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())


def test_a_timm_network_loads_its_weights_and_gives_the_strides_asked_for(tmp_path):
    import timm

    whole = timm.create_model("test_resnet").eval()
    save_file(whole.state_dict(), tmp_path / "a.safetensors")
    init_cfg = {"type": "Pretrained", "checkpoint": str(tmp_path / "a.safetensors")}
    cfg = {"type": "TimmBackbone", "name": "test_resnet", "strides": [8, 16], "init_cfg": init_cfg}
    backbone, image = MODELS.build(cfg).eval(), torch.randn(1, 3, *SHAPE)
    backbone.init_weights()
    assert_close(
        backbone(image), whole.forward_intermediates(image, [2, 3], intermediates_only=True)
    )
    with pytest.raises(InputError, match="no architecture named 'hf-hub"):
        MODELS.build(cfg | {"name": "hf-hub:owner/resnet18"})


def tiny_transformer(blocks, **options):
    detail = {"type": "TimmBackbone", "name": "test_resnet", "strides": [8]}
    cfg = {"type": "FrozenViTBackbone", "name": "test_vit", "blocks": blocks, "window": 64}
    return MODELS.build(cfg | {"detail": detail, **options})


def test_a_transformer_sees_each_window_alone_and_no_padding():
    backbone, images = tiny_transformer([1, 3]).eval(), torch.randn(2, 3, 96, 192)
    fine, tokens, coarse = backbone(images)
    assert [x.shape[2:] for x in (fine, tokens, coarse)] == [(12, 24), (6, 12), (3, 6)]
    window = images[:, :, :64, 128:]
    expected = backbone.vit.body.forward_intermediates(
        window, [1, 3], norm=True, intermediates_only=True
    )
    assert_close(tokens[:, :, :4, 8:], torch.cat(expected, 1), atol=1e-4, rtol=1e-4)
    padded = backbone(torch.nn.functional.pad(images, (0, 64, 0, 32)))[1]
    assert_close(padded[:, :, :6, :12], tokens, atol=1e-4, rtol=1e-4)


def test_a_transformer_in_bfloat16_attends_as_timms_does():
    vit, images = tiny_transformer([1]).eval().vit, torch.randn(2, 3, 64, 64)
    for block in vit.body.blocks:  # Random weights would attend to all tokens alike.
        block.attn.qkv.weight.mul_(8)
    (expected,) = vit.body.forward_intermediates(images, [1], norm=True, intermediates_only=True)
    top = images[:, :, :32]
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        whole, padded = vit(images), vit(torch.nn.functional.pad(top, (0, 0, 0, 32)))
    assert_close(whole.float(), expected, atol=0.1, rtol=0)
    assert_close(padded[:, :, :2].float(), vit(top), atol=0.1, rtol=0)


def test_cached_tokens_are_those_of_their_own_crop():
    backbone = tiny_transformer([3], cache_mb=1)
    crops = torch.randn(3, 3, 64, 64)
    expected = backbone.vit.body.forward_intermediates(
        crops, [3], norm=True, intermediates_only=True
    )[0]
    for order in ([0, 1], [2, 1, 0, 2]):
        assert_close(backbone(crops[order])[1], expected[order], atol=1e-4, rtol=2**-8)
