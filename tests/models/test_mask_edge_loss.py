import numpy as np
import pytest
import torch
from mmdet.models.losses import CrossEntropyLoss
from scipy import ndimage
from support import build_model, random_boxes, sample, tiny
from torch.testing import assert_close

from mmdet_matrixnets.models import MaskEdgeLoss


@pytest.fixture
def batch():
    target = torch.zeros(4, 14, 20)
    target[0, 3:9, 5:15], target[1, :, :7], target[2] = 1, 1, 1  # The last two have no contour.
    return torch.randn(4, 3, 14, 20), target, torch.tensor([2, 0, 1, 2])


def test_without_edge_weight_it_is_cross_entropy(batch):
    assert_close(MaskEdgeLoss(edge_weight=0)(*batch), CrossEntropyLoss(use_mask=True)(*batch)[0])


def test_it_follows_its_formula(batch):
    losses = []
    for logits, target, label in zip(*(x.numpy() for x in batch), strict=True):
        slopes = [ndimage.correlate1d(target, [-1, 0, 1], axis, mode="nearest") for axis in (0, 1)]
        edge = ndimage.gaussian_filter(np.hypot(*slopes), 1, mode="mirror", radius=1)
        weight = 1 + 3 * edge / (edge.max() or 1)
        p = 1 / (1 + np.exp(-logits[label]))
        losses.append(np.average(-np.log(np.where(target, p, 1 - p)), weights=weight))
    loss = MaskEdgeLoss(edge_weight=3, loss_weight=2)(*batch)
    assert float(loss) == pytest.approx(2 * np.mean(losses), rel=1e-5)


def test_no_masks_give_zero(batch):
    assert MaskEdgeLoss()(*(x[:0] for x in batch)) == 0


def test_it_drops_into_stock_mask_rcnn():
    options = {k.replace("pyramid.", ""): v for k, v in tiny("mask").items() if "neck.ch" not in k}
    options |= {f"model.roi_head.{x}_roi_extractor.out_channels": 8 for x in ("bbox", "mask")}
    model = build_model("mask_rcnn_r50_fpn_mel", options)
    losses = model.loss(torch.randn(1, 3, 64, 64), [sample((64, 64), random_boxes(3, (64, 64)))])
    losses["loss_mask"].backward()
    assert model.roi_head.mask_head.conv_logits.weight.grad.any()
