import itertools
import math
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from support import instances, map_shapes, random_boxes, sample
from torch.testing import assert_close

from mmdet_matrixnets.models import XCornerHead
from mmdet_matrixnets.models.layers import CellGrid
from mmdet_matrixnets.models.task_modules.candidates import Candidates, to_detections
from mmdet_matrixnets.models.task_modules.keypoint_targets import assign_boxes, draw_heatmap

CLASSES = 2
UNLIMITED = {"nms": None, "max_per_img": 10**6, "max_candidates": 10**6, "pairs_per_layer": 10**6}


def perfect_outputs(head, shape, truth):
    """Return the targets as maps, and the boxes that share no keypoint cell on some layer."""
    shapes = map_shapes(head.layout, shape)
    grid = CellGrid(shapes, head.layout.strides, torch.device("cpu"))
    boxes = assign_boxes([truth], head.layout, grid)
    points = grid.nearest(boxes.layer[:, None], boxes.corners)
    cells = grid.number(0, boxes.layer[:, None], points)
    heatmaps = [draw_heatmap(boxes, p, grid, 1, CLASSES).logit(1e-6) for p in points.unbind(1)]
    regressions = torch.zeros(4, grid.size, 2)
    for corner in range(2):
        regressions[corner, cells[:, corner]] = boxes.corners[:, corner] - points[:, corner]
        regressions[2 + corner, cells[:, corner]] = boxes.size / (2 * head.center_scale)
    outputs = []
    for rows in [*heatmaps, *regressions]:
        parts = rows.split([height * width for height, width in shapes])
        outputs.append([x.T.reshape(1, -1, *s) for x, s in zip(parts, shapes, strict=True)])
    uses = Counter((corner, c) for pair in cells.tolist() for corner, c in enumerate(pair))
    alone = torch.tensor([uses[0, a] == uses[1, b] == 1 for a, b in cells.tolist()])
    pixels = (boxes.corners * grid.scales[boxes.layer, None]).flatten(1)
    return outputs, instances(pixels[alone], boxes.label[alone])


def assert_found(truth, result):
    for box, label in zip(truth.bboxes, truth.labels, strict=True):
        errors = (result.bboxes[result.labels == label] - box).abs().amax(1)
        assert (errors < 0.01).any(), box


def decode(head, outputs, shape):
    metas = [sample(shape).metainfo] * len(outputs[0][0])
    return head.predict_by_feat(*outputs, batch_img_metas=metas)


def extreme_boxes(layout, count):
    """Sides of 2 to 3,000 pixels, half of them on the edge of a range, at ratios up to 100:1."""
    ends = torch.tensor(layout.base_range) * torch.tensor(layout.slack)
    edges = torch.cat([(ends * 2 ** torch.arange(5)[:, None]).flatten(), torch.tensor([2, 3000])])
    on_edge = edges[torch.randint(len(edges), (count, 2))]
    size = torch.where(torch.rand(count, 2) < 0.5, on_edge, 2 * 1500 ** torch.rand(count, 2))
    size = torch.cat([size, torch.tensor([[2, 2], [2, 200], [3000, 30], [30, 3000], [3000, 3000]])])
    size = size[size.amax(1) <= 100 * size.amin(1)]
    # The clamp puts some boxes against each border of the image.
    start = (torch.rand_like(size) * 1.2 - 0.1).clamp(0, 1) * (3001 - size)
    return torch.cat([start, start + size], 1)


@pytest.mark.parametrize("base", [((24, 48), 8), ((16, 32), 4)], ids=str)
@pytest.mark.parametrize("layers", [5, 13, 19, 25, [(1, 3), (3, 1), (5, 5)]], ids=str)
def test_targets_decode_to_their_boxes(layers, base):
    layout = {"layers": layers, "base_range": base[0], "base_stride": base[1]}
    head = XCornerHead(layout, CLASSES, 1, 1, test_cfg=UNLIMITED | {"peaks_per_layer": 300})
    boxes = extreme_boxes(head.layout, 300)
    truth = instances(boxes, torch.arange(len(boxes)) % CLASSES)
    outputs, separable = perfect_outputs(head, (3001, 3001), truth)
    assert len(separable) > 200
    assert_found(separable, decode(head, outputs, (3001, 3001))[0])


def test_a_thousand_boxes_on_one_layer_are_all_found():
    starts = torch.cartesian_prod(torch.arange(40.0), torch.arange(25.0)) * 24 + 1
    truth = instances(torch.cat([starts, starts + 17], 1))
    cfg = UNLIMITED | {"peaks_per_layer": 1000}
    head = XCornerHead({"layers": 19}, CLASSES, 1, 1, test_cfg=cfg)
    outputs, separable = perfect_outputs(head, (600, 960), truth)
    assert len(separable) == 1000
    assert_found(truth, decode(head, outputs, (600, 960))[0])


def reference_candidates(layout, outputs, image, count, score_thr):
    """Try every pair of the best peaks, as the authors do."""
    found = []
    for layer, (sy, sx) in enumerate(layout.strides):
        corners = [[], []]
        for corner in range(2):
            heat, offset, center = (outputs[k + corner][layer][image] for k in (0, 2, 4))
            peaks = (heat == F.max_pool2d(heat, 3, 1, 1)).nonzero().tolist()
            for label, y, x in sorted(peaks, key=lambda p: -heat[tuple(p)])[:count]:
                point = offset[:, y, x] + torch.tensor([x, y])
                corners[corner].append((label, heat[label, y, x].sigmoid(), point, center[:, y, x]))
        for (label, p, tl, a), (other, q, br, b) in itertools.product(*corners):
            if label != other or (br < tl).any() or (p + q) / 2 <= score_thr:
                continue
            if ((1 - 4 * (a + b) / (br - tl)).abs() > 0.3).any() or (a - b).abs().sum() > 0.25:
                continue
            box = torch.cat([tl, br]) * torch.tensor([sx, sy, sx, sy])
            if layout.assign((box[2:] - box[:2]).flip(0)[None])[0, layer]:
                found.append([float(p + q) / 2, label, *box.tolist()])
    return torch.tensor(sorted(found, reverse=True))


def test_pruning_loses_no_pair_that_trying_all_would_keep():
    cfg = UNLIMITED | {"peaks_per_layer": 25, "score_thr": 0.6}
    head = XCornerHead({"layers": 13}, CLASSES, 1, 1, test_cfg=cfg)
    shapes = map_shapes(head.layout, (150, 260))
    draws = [(CLASSES, -2, 1.5)] * 2 + [(2, -1, 1)] * 2 + [(2, 0.3, 0.7)] * 2
    outputs = [[torch.empty(2, c, *s).uniform_(a, b) for s in shapes] for c, a, b in draws]
    for image, result in enumerate(decode(head, outputs, (150, 260))):
        expected = reference_candidates(head.layout, outputs, image, 25, 0.6)
        assert len(expected) > 10
        assert_close(torch.column_stack([result.scores, result.labels, result.bboxes]), expected)


def candidates(image, boxes, scores, corner_scores=None):
    scores = torch.tensor(scores)
    corner_scores = torch.tensor(corner_scores) if corner_scores else scores[:, None].repeat(1, 2)
    boxes = torch.as_tensor(boxes, dtype=torch.float32)
    return Candidates(torch.tensor(image), boxes, scores, torch.tensor(image) * 0, corner_scores)


def test_boxes_return_to_the_original_image_and_are_clipped_to_it():
    meta = {"img_shape": (100, 200), "img_offset": (14, 28), "scale_factor": (2, 4)}
    given = candidates([1, 1], [[20, 34, 240, 54], [0, 0, 27, 90]], [0.5, 0.9])
    empty, result = to_detections(given, [meta] * 2, {"nms": {}, "max_per_img": 9}, rescale=True)
    assert len(empty) == 0
    assert result.bboxes.tolist() == [[0, 5, 100, 10]]


def test_overlapping_boxes_decay_and_merge_by_their_corner_scores():
    given = candidates(
        [0, 0], [[0, 0, 10, 10], [1, 0, 11, 10]], [0.8, 0.5], [[0.9, 0.7], [0.2, 0.8]]
    )
    cfg = {"nms": {"sigma": 0.5, "merge_exponent": 6}, "max_per_img": 9}
    (result,) = to_detections(given, [{"img_shape": (50, 50)}], cfg, rescale=False)
    decay = math.exp(-((9 / 11) ** 2) / 0.5)
    tl, br = 0.2 * (1 - decay) ** 6, 0.8 * (1 - decay) ** 6
    assert result.scores.tolist() == pytest.approx([0.8, 0.5 * decay])
    assert result.bboxes[0].tolist() == pytest.approx(
        [tl / (0.9 + tl), 0, 10 + br / (0.7 + br), 10]
    )


def test_limits_apply_to_each_group_separately():
    given = candidates([1, 0, 1, 1, 0], random_boxes(5, (9, 9)), [0.1, 0.2, 0.9, 0.5, 0.3])
    assert given.best(given.image, 2, 2).scores.tolist() == pytest.approx([0.3, 0.2, 0.9, 0.5])
