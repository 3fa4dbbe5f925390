"""What every family of models must do."""

import pytest
import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from support import (
    DEVICES,
    FAMILIES,
    SMALL,
    TINY,
    build_model,
    map_shapes,
    random_boxes,
    sample,
    tiny,
)
from torch.testing import assert_close

from mmdet_matrixnets.models.layers import SharedConv, cell_grid, winograd

SHAPE = (96, 160)


def lively(model):
    """Give a model outputs that vary from cell to cell, as a trained one has."""
    for module in model.modules():
        if isinstance(module, SharedConv):
            torch.nn.init.kaiming_normal_(module.conv.weight)
    return model


def total(losses):
    return sum(sum(loss) if isinstance(loss, list) else loss.sum() for loss in losses.values())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "name", ["xcornernet_r50_x19", *FAMILIES[:3], "xretinanet_r50_x19_3anchors"]
)
def test_the_windowed_head_equals_the_dense_one(name, device):
    few = {"model.test_cfg.peaks_per_layer": 20, "model.test_cfg.nms_pre": 20}
    if name == FAMILIES[2]:  # Its GroupNorm would send both sides down the dense route.
        few["model.bbox_head.norm_cfg"] = {"_delete_": True, "type": "CellNorm"}
        options = {k: v for k, v in tiny(name, 2).items() if "num_groups" not in k}
    else:
        options = tiny(name, 2)
    head = lively(build_model(name, options | few).bbox_head).to(device, torch.double)
    maps = [
        torch.randn(2, 8, 512 // sy, 512 // sx, device=device).double().requires_grad_()
        for sy, sx in head.layout.strides
    ]
    samples = [sample((512, 512), random_boxes(n, (512, 512))).to(device) for n in (5, 2)]

    # MMDetection's own method goes through `forward`, which computes every map whole.
    fast, dense = total(head.loss(maps, samples)), total(BaseDenseHead.loss(head, maps, samples))
    assert_close(fast.float(), dense.float())
    inputs = [*maps, *head.parameters()]
    gradients = (torch.autograd.grad(loss, inputs) for loss in (fast, dense))
    assert_close(*gradients, rtol=1e-4, atol=1e-6)

    with torch.no_grad():
        whole = [[x.float() for x in outputs] for outputs in head(maps)]
        metas = [item.metainfo for item in samples]
        results = head.predict(maps, samples), head.predict_by_feat(*whole, batch_img_metas=metas)
    for ours, theirs in zip(*results, strict=True):
        assert len(ours) > 0
        assert_close(ours.to_dict(), theirs.to_dict(), check_dtype=False, rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("amp", [False, True])
@pytest.mark.parametrize("counts", [(0, 0), (1000, 3)], ids=str)
@pytest.mark.parametrize("name", FAMILIES)
def test_a_step_and_a_prediction_on_a_thin_image_with_one_class(name, counts, amp, device):
    model, shape = build_model(name, tiny(name, num_classes=1)).to(device), (33, 1001)
    images = torch.randn(2, 3, *shape, device=device)
    samples = [sample(shape, random_boxes(count, shape)).to(device) for count in counts]
    with torch.autocast(device, enabled=amp):
        loss = total(model.loss(images, samples))
    assert loss.dtype == torch.float32
    loss.backward()
    for key, parameter in model.named_parameters():
        assert parameter.grad is not None, key
        assert parameter.grad.isfinite().all(), key

    with torch.no_grad(), torch.autocast(device, enabled=amp):
        found = model.eval().predict(images[:1], samples[:1])[0].pred_instances
    assert found.bboxes.dtype == found.scores.dtype == torch.float32
    assert (
        (found.bboxes >= 0) & (found.bboxes.cpu() <= torch.tensor(shape[::-1] * 2)).to(device)
    ).all()
    assert "mask" not in name or found.masks.shape == (len(found), *shape)


@pytest.mark.parametrize("layers", [5, [(1, 1), (1, 2)]], ids=str)
@pytest.mark.parametrize("name", FAMILIES)
def test_other_layouts_leave_no_parameter_without_a_gradient(name, layers):
    model = build_model(name, tiny(name) | {"model.layout.layers": layers})
    samples = [sample(SHAPE, random_boxes(3, SHAPE)) for _ in range(2)]
    total(model.loss(torch.randn(2, 3, *SHAPE), samples)).backward()
    assert [key for key, value in model.named_parameters() if value.grad is None] == []


@pytest.mark.parametrize(("name", "flip"), [*((name, False) for name in FAMILIES), (SMALL, True)])
def test_an_image_gives_the_same_detections_alone_and_in_a_batch(name, flip):
    model = lively(build_model(name, tiny(name, 2) | {"model.test_cfg.flip": flip})).eval()
    images = torch.randn(3, 3, *SHAPE)
    with torch.no_grad():
        together = model.predict(images, [sample(SHAPE) for _ in images])
        for image, result in zip(images, together, strict=True):
            alone = model.predict(image[None], [sample(SHAPE)])[0].pred_instances
            batched = result.pred_instances
            assert len(alone) == len(batched) > 0
            assert_close(alone.scores, batched.scores)
            # Rounding may swap two nearly equal scores, so compare the boxes as sets.
            assert torch.cdist(alone.bboxes[:-5], batched.bboxes, p=1).amin(1).max() < 0.01


def test_an_untrained_model_finds_nothing():
    with torch.no_grad():
        (result,) = (
            build_model(SMALL, TINY).eval().predict(torch.randn(1, 3, *SHAPE), [sample(SHAPE)])
        )
    assert result.pred_instances.bboxes.shape == (0, 4)


@pytest.mark.parametrize("amp", [False, True])
def test_recomputing_a_stage_changes_no_gradient_or_statistic(amp):
    results = []
    for recompute in (False, True):
        torch.manual_seed(0)
        model = build_model(options=TINY | {"model.recompute_layer1": recompute}).train()
        calls = []
        model.backbone.layer1[0].register_forward_pre_hook(lambda *_, to=calls: to.append(1))
        with torch.autocast("cpu", enabled=amp):
            maps = model.backbone(torch.randn(2, 3, 32, 32))
        sum(x.float().square().sum() for x in maps).backward()
        assert len(calls) == 1 + recompute
        results.append([*(p.grad for p in model.backbone.parameters()), *model.buffers()])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("name", FAMILIES)
def test_a_second_backward_pass_gives_the_same_and_counts_no_batch(name):
    model = build_model(name, tiny(name) | {"model.recompute_layer1": True}).train()
    samples = [sample(SHAPE, random_boxes(3, SHAPE)) for _ in range(2)]
    loss = total(model.loss(torch.randn(2, 3, *SHAPE), samples))
    gradients = [torch.autograd.grad(loss, [*model.parameters()], retain_graph=True) for _ in "12"]
    assert_close(*gradients)
    assert model.backbone.layer1[0].bn1.num_batches_tracked == 1


@pytest.mark.parametrize("width", [8, 128], ids=["packed", "tiled"])
@pytest.mark.parametrize("name", [name for name in FAMILIES if "mask" not in name])
def test_training_is_the_same_after_a_prediction_in_inference_mode(name, width):
    options = {f"model.bbox_head.{key}_channels": width for key in ("in", "feat")}
    options |= {"model.bbox_head.stacked_convs": 1, "model.layout.layers": [(1, 1), (1, 2)]}
    head = build_model(name, tiny(name, 2) | options).bbox_head
    maps = [torch.randn(1, width, *shape) for shape in map_shapes(head.layout, SHAPE)]
    samples, gradients = [sample(SHAPE, random_boxes(2, SHAPE))], []
    for predicts_first in (True, False):
        cell_grid._cached_grid.cache_clear()
        winograd._transforms.cache_clear()
        if predicts_first:
            with torch.inference_mode():
                head.predict(maps, samples)
        inputs = [x.clone().requires_grad_() for x in maps]
        gradients.append(
            torch.autograd.grad(total(head.loss(inputs, samples)), [*inputs, *head.parameters()])
        )
    assert_close(*gradients)


@pytest.mark.parametrize("name", FAMILIES)
def test_boxes_without_area_count_as_absent(name):
    model, images = build_model(name, tiny(name, 2)), torch.randn(2, 3, *SHAPE)
    good, empty = [[8, 8, 60, 40]], [[20, 20, 20, 50], [5, 9, 70, 9], [7, 7, 7, 7], [50, 50, 9, 9]]
    given = [sample(SHAPE, empty + good, [0, 0, 0, 0, 1]), sample(SHAPE, empty)]
    losses = []
    for samples in (given, [sample(SHAPE, good, [1]), sample(SHAPE)]):
        torch.manual_seed(0)
        losses.append(model.loss(images, samples))
    assert_close(*losses)
    assert [len(item.gt_instances) for item in given] == [5, 4]
    if "mask" not in name:
        assert_close(model.bbox_head.loss(model.extract_feat(images), given), losses[1])
