import pytest
import torch
from mmdet.registry import MODELS
from mmengine.model import revert_sync_batchnorm
from mmengine.structures import InstanceData
from support import DEVICES, build_model, instances, sample
from torch.testing import assert_close

from mmdet_matrixnets.checkpoints.growing import grow_weights
from mmdet_matrixnets.config import load_config
from mmdet_matrixnets.matrix import MatrixLayout
from mmdet_matrixnets.models import MatrixPointGenerator, MatrixSoftLabelAssigner

DIAGONAL = MatrixLayout([(1, 1), (2, 2), (3, 3)])


def head_of(name, **changes):
    model = load_config(name).model
    changes |= {"in_channels": 8, "feat_channels": 8, "num_classes": 3, "norm_cfg": {"type": "BN"}}
    return MODELS.build({**model.bbox_head, "train_cfg": model.train_cfg, **changes})


@pytest.mark.parametrize("counts", [(7, 0, 12), (0, 0, 0)])
def test_on_the_diagonal_the_losses_and_gradients_are_rtmdets(counts):
    stock = head_of("mmdet::rtmdet/rtmdet_l_8xb32-300e_coco.py")
    points = {"type": "MatrixPointGenerator", "layout": DIAGONAL}
    ours = head_of("xrtmdet_l_x15", layout=DIAGONAL, anchor_generator=points)
    given, needed = (
        {f"bbox_head.{key}": value for key, value in head.state_dict().items()}
        for head in (stock, ours)
    )
    grown = grow_weights(given, needed, DIAGONAL)
    ours.load_state_dict({key.removeprefix("bbox_head."): grown[key] for key in needed})
    samples = []
    for count, shape in zip(counts, [(96, 128), (96, 128), (96, 128)], strict=True):
        corners = torch.rand(count, 2) * 60
        boxes = torch.cat([corners, corners + 9 + 27 * torch.rand(count, 2)], 1)
        samples.append(sample(shape, boxes, torch.randint(3, (count,))))
        del samples[-1].gt_instances.masks
    samples[1].set_metainfo({"pad_shape": (64, 96)})
    maps = [torch.randn(3, 8, 96 // s, 128 // s, requires_grad=True) for s in (8, 16, 32)]
    expected = {key: sum(parts) for key, parts in stock.loss(maps, samples).items()}
    losses = ours.loss(maps, samples)
    assert_close(losses, expected, rtol=1e-4, atol=1e-5)
    gradients = (torch.autograd.grad(sum(x.values()), maps) for x in (losses, expected))
    assert_close(*gradients, rtol=1e-3, atol=1e-4)


def test_points_have_a_stride_for_each_axis():
    generator = MatrixPointGenerator({"layers": [(2, 4)]})
    (points,) = generator.grid_priors([(2, 3)], device="cpu", with_stride=True)
    assert points[5].tolist() == [128, 16, 64, 16]


def test_stretching_the_boxes_and_the_cells_alike_changes_no_assignment():
    (priors,) = MatrixPointGenerator({"layers": [(1, 1)]}).grid_priors(
        [(12, 12)], device="cpu", with_stride=True
    )
    reach, scores = 20 * torch.rand(144, 4), torch.randn(144, 1)
    boxes = torch.cat([priors[:, :2] - reach[:, :2], priors[:, :2] + reach[:, 2:]], 1)
    # The last box lies between two rows of points.
    truth = torch.tensor([[3, 5, 60, 50], [40, 30, 90, 70], [10, 81, 50, 87.0]])
    plain, stretched = (
        MatrixSoftLabelAssigner()
        .assign(
            InstanceData(priors=priors * k, bboxes=boxes * k, scores=scores), instances(truth * k)
        )
        .gt_inds
        for k in (1, torch.tensor([8, 1, 8, 1]))
    )
    assert_close(stretched, plain)
    assert (plain.bincount() > 0).tolist() == [True] * 4
    assert priors[plain == 3, 1].min() >= 72


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("amp", [False, True])
def test_a_step_and_a_prediction(amp, device):
    options = {"model.backbone.init_cfg": None, "model.test_cfg.score_thr": 1e-4}
    model, shape = build_model("xrtmdet_tiny_x15", options).to(device), (64, 128)
    images = torch.randn(2, 3, *shape, device=device)
    samples = [sample(shape, boxes).to(device) for boxes in ([(5, 5, 100, 20)], ())]
    del samples[0].gt_instances.masks, samples[1].gt_instances.masks
    model = revert_sync_batchnorm(model)
    with torch.autocast(device, torch.bfloat16, enabled=amp):
        loss = sum(model.loss(images, samples).values())
        with torch.no_grad():
            found = model.predict(images, samples)[0].pred_instances
    loss.backward()
    assert all(p.grad is not None and p.grad.isfinite().all() for p in model.parameters())
    assert len(found) > 0
    assert found.bboxes.dtype == torch.float32
