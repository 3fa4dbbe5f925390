"""The head's losses against the formulas, written out box by box."""

import math

import pytest
import torch
import torch.nn.functional as F
from mmdet.models.losses import GaussianFocalLoss
from support import instances, map_shapes, random_boxes
from torch.testing import assert_close

from mmdet_matrixnets.models import LogitGaussianFocalLoss, XCornerHead

SHAPE, CLASSES = (200, 330), 3


def random_outputs(head, batch_size):
    shapes = map_shapes(head.layout, SHAPE)
    outputs = [[torch.randn(batch_size, c, *s) for s in shapes] for c in (CLASSES,) * 2 + (2,) * 4]
    return outputs[:4] + [[x.relu() for x in maps] for maps in outputs[4:]]


def cornernet_radius(height, width, iou=0.3):
    """The smallest of CornerNet's three roots."""
    total, area = height + width, height * width
    one = (total - math.sqrt(total**2 - 4 * area * (1 - iou) / (1 + iou))) / 2
    inner = (2 * total - math.sqrt(4 * total**2 - 16 * (1 - iou) * area)) / 8
    outer = (-2 * iou * total + math.sqrt((2 * iou * total) ** 2 + 16 * iou * (1 - iou) * area)) / (
        8 * iou
    )
    return int(min(one, inner, outer) + 1e-9)


def draw_gaussian(heatmap, i, j, radius):
    sigma = (2 * radius + 1) / 6
    for y in range(max(j - radius, 0), min(j + radius + 1, heatmap.shape[0])):
        for x in range(max(i - radius, 0), min(i + radius + 1, heatmap.shape[1])):
            value = math.exp(-((x - i) ** 2 + (y - j) ** 2) / (2 * sigma**2))
            heatmap[y, x] = max(heatmap[y, x], value)


def focal_sum(logits, target):
    p = logits.double().sigmoid()
    terms = torch.where(
        target == 1, (1 - p) ** 2 * p.log(), (1 - target) ** 4 * p**2 * (1 - p).log()
    )
    return -terms.sum().item()


def reference_losses(layout, outputs, batch):
    targets = [[torch.zeros_like(x) for x in maps] for maps in outputs[:2]]
    offset = center = count = 0
    for image, truth in enumerate(batch):
        for (x1, y1, x2, y2), label in zip(truth.bboxes.tolist(), truth.labels, strict=True):
            for layer in layout.assign(torch.tensor([[y2 - y1, x2 - x1]]))[0].nonzero()[:, 0]:
                count += 1
                sy, sx = layout.strides[layer]
                width, height = (x2 - x1) / sx, (y2 - y1) / sy
                for corner, (u, v) in enumerate([(x1 / sx, y1 / sy), (x2 / sx, y2 / sy)]):
                    heatmap = targets[corner][layer][image, label]
                    i, j = min(round(u), heatmap.shape[1] - 1), min(round(v), heatmap.shape[0] - 1)
                    draw_gaussian(
                        heatmap, i, j, cornernet_radius(math.ceil(height), math.ceil(width))
                    )
                    a, b = (outputs[k + corner][layer][image, :, j, i] for k in (2, 4))
                    offset += F.smooth_l1_loss(a, torch.tensor([u - i, v - j]), reduction="sum")
                    center += F.smooth_l1_loss(
                        b, torch.tensor([width, height]) / 8, reduction="sum"
                    )
    pairs = zip(outputs[0] + outputs[1], targets[0] + targets[1], strict=True)
    peaks = sum(int((target == 1).sum()) for target in targets[0])
    return {
        "loss_heatmap": sum(focal_sum(*pair) for pair in pairs) / max(peaks, 1),
        "loss_offset": float(offset) / max(count, 1),
        "loss_center": 0.1 * float(center) / max(count, 1),
    }


@pytest.mark.parametrize("layers", [5, 19, [(1, 1)]], ids=str)
@pytest.mark.parametrize("counts", [(0, 0), (7, 0), (3, 150)], ids=str)
def test_losses_follow_the_formulas(layers, counts):
    head = XCornerHead({"layers": layers}, CLASSES, 1, 1)
    outputs = random_outputs(head, 2)
    batch = [instances(random_boxes(n, SHAPE), torch.randint(CLASSES, (n,))) for n in counts]
    if counts[0]:
        # The whole image, and corners halfway between cells.
        batch[0].bboxes[:2] = torch.tensor([[0, 0, 330, 200], [4, 12, 44, 52]])
    losses = {name: float(v) for name, v in head.loss_by_feat(*outputs, batch, [{}] * 2).items()}
    assert losses == pytest.approx(reference_losses(head.layout, outputs, batch), rel=1e-5)


def test_a_crowd_hides_only_the_negatives_of_its_class_within_it():
    head = XCornerHead({"layers": [(1, 1)]}, CLASSES, 1, 1)
    outputs = random_outputs(head, 2)
    logits = outputs[0][0].requires_grad_()
    batch = [instances([]), instances([[88, 48, 104, 64]], [1])]
    crowds = [None, instances([[80, 40, 160, 80]], [1])]
    head.loss_by_feat(*outputs, batch, [{}] * 2, crowds)["loss_heatmap"].backward()
    ignored = torch.zeros_like(logits, dtype=torch.bool)
    ignored[1, 1, 5:11, 10:21] = True
    ignored[1, 1, 6, 11] = False
    assert torch.equal(logits.grad == 0, ignored)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_confident_mistakes_keep_a_finite_loss_and_a_gradient(dtype):
    logits = torch.tensor([-40.0, 40.0], dtype=dtype, requires_grad=True)
    loss = LogitGaussianFocalLoss(reduction="sum")(logits, torch.tensor([1.0, 0.0]))
    loss.backward()
    assert_close(loss, torch.tensor(80.0))
    assert logits.grad.tolist() == [-1, 1]


@pytest.mark.parametrize("alpha", [0.5, 2.0])
def test_the_focal_loss_has_the_gradient_of_mmdetections(alpha):
    logits, target = (3 * torch.randn(200)).requires_grad_(), torch.rand(200).mul(1.3).clamp(max=1)
    options = {"alpha": alpha, "pos_weight": 2.0, "neg_weight": 0.7}
    ours = LogitGaussianFocalLoss(**options)(logits, target)
    stock = GaussianFocalLoss(**options)(logits.double().sigmoid(), target.double())
    assert_close(*(torch.autograd.grad(loss, logits) for loss in (ours, stock)))
