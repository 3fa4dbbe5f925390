import pytest
import torch
from support import DEVICES, TINY, build_model, random_boxes, sample
from torch.testing import assert_close

SHAPE = (192, 256)
EAGER = TINY | {"model.test_cfg.score_thr": 0, "model.bbox_head.num_classes": 2}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["xcornernet_r50_x19", "xcornernet_r18_x19_small"])
def test_the_windowed_head_equals_the_dense_one(name, device):
    head = build_model(name, EAGER | {"model.test_cfg.corners_per_layer": 20}).bbox_head
    for tower in [*head.heatmap.values(), *head.offset.values(), *head.center.values()]:
        for conv in tower.hidden:
            torch.nn.init.kaiming_normal_(conv.conv.weight)
    head = head.to(device, torch.double)
    maps = [
        torch.randn(2, 8, 512 // sy, 512 // sx, device=device).double().requires_grad_()
        for sy, sx in head.layout.strides
    ]
    samples = [sample((512, 512), random_boxes(n, (512, 512))).to(device) for n in (5, 2)]
    metas = [item.metainfo for item in samples]

    fast = head.loss(maps, samples)
    dense = head.loss_by_feat(*head(maps), [item.gt_instances for item in samples], metas)
    assert_close(fast, dense)
    inputs = [*maps, *head.parameters()]
    assert_close(*(torch.autograd.grad(sum(losses.values()), inputs) for losses in (fast, dense)))

    with torch.no_grad():
        results = (
            head.predict(maps, samples),
            head.predict_by_feat(*head(maps), batch_img_metas=metas),
        )
    for ours, theirs in zip(*results, strict=True):
        assert len(ours) > 0
        assert_close(ours.to_dict(), theirs.to_dict())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("amp", [False, True])
@pytest.mark.parametrize(
    ("count", "layers"), [(0, 19), (1000, 19), (3, 5), (3, [(1, 1), (1, 2)])], ids=str
)
def test_every_parameter_gets_a_finite_gradient(count, layers, amp, device):
    model = build_model(options=EAGER | {"model.layout.layers": layers}).to(device)
    samples = [sample((33, 101), random_boxes(count, (33, 101))).to(device) for _ in range(2)]
    with torch.autocast(device, torch.bfloat16, enabled=amp):
        losses = model.loss(torch.randn(2, 3, 33, 101, device=device), samples)
    assert {loss.dtype for loss in losses.values()} == {torch.float32}
    sum(losses.values()).backward()
    for name, parameter in model.named_parameters():
        assert parameter.grad is not None, name
        assert parameter.grad.isfinite().all(), name


@pytest.mark.parametrize("flip", [False, True])
def test_an_image_gives_the_same_detections_alone_and_in_a_batch(flip):
    model = build_model(options=EAGER | {"model.test_cfg.flip": flip}).double().eval()
    images = torch.randn(3, 3, *SHAPE, dtype=torch.double)
    with torch.no_grad():
        together = model.predict(images, [sample(SHAPE) for _ in images])
        for image, result in zip(images, together, strict=True):
            (alone,) = model.predict(image[None], [sample(SHAPE)])
            assert len(alone.pred_instances) > 0
            assert_close(alone.pred_instances.to_dict(), result.pred_instances.to_dict())


def test_an_untrained_model_finds_nothing():
    with torch.no_grad():
        (result,) = build_model().eval().predict(torch.randn(1, 3, 33, 1001), [sample((33, 1001))])
    assert result.pred_instances.bboxes.shape == (0, 4)
