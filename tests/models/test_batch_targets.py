"""The targets of a whole batch are those that MMDetection finds for one image after another."""

from functools import partial
from unittest import mock

import pytest
import torch
from mmdet.models.dense_heads import RPNHead
from mmdet.models.task_modules import RandomSampler
from mmdet.registry import MODELS
from support import instances, map_shapes, random_boxes
from torch.testing import assert_close

from mmdet_matrixnets.config import load_config
from mmdet_matrixnets.matrix import MatrixLayout
from mmdet_matrixnets.models.dense_heads import batched_anchor_head
from mmdet_matrixnets.models.layers import CellGrid
from mmdet_matrixnets.models.task_modules import batch_assignment
from mmdet_matrixnets.uploads import uploaded

LAYOUT = MatrixLayout(19)
SHAPES = [(96, 160), (64, 160), (96, 40), (50, 70)]
METAS = [{"img_shape": shape, "pad_shape": shape} for shape in SHAPES]
GRID = CellGrid(map_shapes(LAYOUT, SHAPES[0]), LAYOUT.strides, torch.device("cpu"))
GFL, RETINA, RPN = "xgfl_r50_x19", "xretinanet_r50_x19_3anchors", "xmask_rcnn_r50_x19"


def head_of(name, changes):
    cfg = load_config(name)
    cfg.merge_from_dict({"model.train_cfg" + ".rpn" * (name == RPN): changes})
    model = cfg.model
    head, rules = model.get("rpn_head") or model.bbox_head, model.train_cfg
    head.update(in_channels=32, feat_channels=32, layout=LAYOUT, train_cfg=rules.get("rpn", rules))
    head.anchor_generator.layout = LAYOUT
    if head.train_cfg.assigner.type == "MatrixATSSAssigner":
        head.train_cfg.assigner.layout = LAYOUT
    return MODELS.build(head)


def objects(counts, classes=80):
    pairs = zip(counts, SHAPES, strict=True)
    return [instances(random_boxes(n, shape), torch.randint(classes, (n,))) for n, shape in pairs]


@pytest.mark.parametrize("pairs", [1, 2**24])
@pytest.mark.parametrize("counts", [(9, 0, 20, 1), (0, 0, 0, 0)])
@pytest.mark.parametrize(
    ("name", "changes"),
    [
        (GFL, {}),
        (GFL, {"assigner": {"tolerance": 0, "spread": 1}, "pos_weight": 2}),
        (RETINA, {}),
        (RETINA, {"assigner": {"match_low_quality": False}}),
        (RPN, {"sampler": {"num": 10**6}}),
    ],
)
def test_a_batch_has_the_targets_of_its_images(name, changes, counts, pairs, monkeypatch):
    monkeypatch.setattr(batch_assignment, "_MAX_CPU_PAIRS", pairs)
    head, truth = head_of(name, changes), objects(counts, 1 if name == RPN else 80)
    if counts[0]:  # One box has no area, and two differ only in their class.
        truth[0].bboxes[:3] = torch.tensor([[8, 8, 8, 40], *[[21.3, 10.2, 70.1, 45.7]] * 2])
    crowds = [instances([20, 0, 120, 60]), None, instances([]), None]
    find = partial(head.find_targets, GRID, truth, crowds, METAS)
    with mock.patch.object(head, "get_targets", None):
        ours = find()
    monkeypatch.setattr(batched_anchor_head, "works_on_batches", lambda *_: False)
    theirs = find()
    assert (len(theirs.positive) > 0) == any(counts)
    assert_close(ours[:-1], theirs[:-1])
    assert ours.avg_factor == theirs.avg_factor


@pytest.mark.parametrize(
    "changes",
    [
        {"allowed_border": 0},
        {"assigner": {"ignore_iof_thr": 0.5}},
        {"assigner": {"neg_iou_thr": (0.1, 0.4)}},
        {"assigner": {"gt_max_assign_all": False}},
    ],
    ids=str,
)
def test_other_settings_are_left_to_mmdetection(changes):
    head = head_of(RETINA, changes)
    with mock.patch.object(head, "get_targets", wraps=head.get_targets) as stock:
        head.find_targets(GRID, objects([3] * 4), None, METAS)
    stock.assert_called_once()


def test_the_proposal_losses_and_their_gradients_are_mmdetections():
    head = head_of(RPN, {"sampler": {"num": 10**6}})
    maps = [torch.randn(4, 32, *shape, requires_grad=True) for shape in GRID.shapes]
    args = (*head(maps), objects([5, 0, 9, 1], 1), METAS)
    ours = head.loss_by_feat(*args)
    theirs = {key: sum(parts) for key, parts in RPNHead.loss_by_feat(head, *args).items()}
    assert_close(ours, theirs)
    gradients = (
        torch.autograd.grad(sum(x.values()), maps, retain_graph=True) for x in (ours, theirs)
    )
    assert_close(*gradients)


@pytest.mark.parametrize("neg_pos_ub", [-1, 1.5])
def test_sampling_draws_as_many_as_mmdetection_and_evenly(neg_pos_ub):
    sampler = RandomSampler(16, 0.25, neg_pos_ub, add_gt_as_proposals=False)
    kinds = [(10, 30), (3, 30), (0, 30), (10, 2), (0, 0)]
    owners = torch.tensor([[1] * p + [0] * n + [-1] * (40 - p - n) for p, n in kinds])
    kept, count = batch_assignment.sample_batch(sampler, owners)
    assert ((kept == owners) | (kept == -1)).all()
    results = [
        sampler.sample(
            mock.Mock(gt_inds=row, labels=row),
            mock.Mock(priors=torch.ones(40, 4)),
            instances([0, 0, 1, 1]),
        )
        for row in owners
    ]
    assert (kept > 0).sum(1).tolist() == [len(each.pos_inds) for each in results]
    assert (kept == 0).sum(1).tolist() == [len(each.neg_inds) for each in results]
    assert count == sum(each.avg_factor for each in results)
    many = batch_assignment.sample_batch(sampler, owners[:1].expand(4000, -1))[0]
    shares = [0.4] * 10 + [len(results[0].neg_inds) / 30] * 30
    assert (many >= 0).float().mean(0).tolist() == pytest.approx(shares, abs=0.04)


def test_a_constant_is_uploaded_once():
    constant, meta = torch.ones(3), torch.device("meta")
    assert uploaded(constant, constant.device) is constant
    assert uploaded(constant, meta) is uploaded(constant, meta)
    assert uploaded(constant, meta).device == meta
