import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.structures.bbox import HorizontalBoxes
from scipy import ndimage

from mmdet_matrixnets.datasets.lazy_masks import LazyMasks
from mmdet_matrixnets.datasets.random_view import RandomView


def scene(box, shape=(90, 300)):
    """A white box on black, whose mask is its left half."""
    (x1, y1, x2, y2), image = box, np.zeros((*shape, 3), np.uint8)
    image[y1:y2, x1:x2], image[y1:y2, x1 : (x1 + x2) // 2, 0] = 255, 0
    half = [[x1, y1, (x1 + x2) // 2, y1, (x1 + x2) // 2, y2, x1, y2]]
    return {
        "img": image,
        "gt_bboxes": HorizontalBoxes(torch.tensor([box], dtype=torch.float32)),
        "gt_bboxes_labels": np.zeros(1, int),
        "gt_ignore_flags": np.zeros(1, bool),
        "gt_masks": LazyMasks([half], shape, shape),
    }


@given(st.integers(0, 10**6), st.integers(0, 80), st.integers(20, 220), st.integers(2, 40))
def test_boxes_and_masks_follow_the_pixels(seed, left, width, height):
    np.random.seed(seed)
    data = scene((left, 30, left + width, 30 + height))
    before = data["img"].copy()
    view = RandomView((64, 128), on_object=1, color=0)(data)
    assert np.array_equal(data["img"], before)
    assert not view["gt_ignore_flags"].any()
    (box,) = view["gt_bboxes"].tensor.numpy()
    assert width / 1.5 < box[2] - box[0] < width * 1.5  # It is not clipped.
    rows, columns = np.nonzero(view["img"][..., 2] > 130)
    shown = box.clip(0, [128, 64] * 2)
    np.testing.assert_allclose(
        [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], shown, atol=1.01
    )
    places = (shown[0] + (np.arange(56) + 0.5) / 56 * (shown[2] - shown[0])).astype(int)
    is_left_half = view["img"][int(shown[1] + shown[3]) // 2, places, 0] < 90
    assert (view["gt_masks"].masks[0, 28] != is_left_half).sum() <= 7


def test_a_scrap_is_ignored_and_flips_can_be_off():
    outcomes = set()
    for _ in range(200):
        view = RandomView((64, 64), zoom=1, stretch=1, flip=0, on_object=0, color=0)(
            scene((100, 30, 160, 50))
        )
        for box, is_ignored in zip(
            view["gt_bboxes"].tensor.numpy(), view["gt_ignore_flags"], strict=True
        ):
            assert is_ignored == (min(box[2], 64) - max(box[0], 0) < 18)
            outcomes.add(bool(is_ignored))
            if 0 < box[0] < 60:
                assert view["img"][int(box[1]) + 10, int(box[0]) + 2].tolist() == [0, 255, 255]
    assert outcomes == {False, True}


def test_a_slanted_line_that_is_thinner_than_the_masks_cells_keeps_its_area():
    data = scene((0, 0, 600, 600), (600, 600))
    line = [[2, 0, 600, 598, 598, 600, 0, 2]]
    data["gt_masks"] = LazyMasks([line], (600, 600), (600, 600))
    view = RandomView((600, 600), zoom=1, stretch=1)(data)
    np.testing.assert_allclose(view["gt_masks"].masks.mean(), 4 * 598 / 600**2, rtol=0.02)


@given(st.integers(0, 10**6))
def test_a_mosaic_cuts_no_box_at_its_seam(seed):
    np.random.seed(seed)
    data = scene((8, 8, 52, 42), (50, 60))
    data["draw_another"] = lambda: scene((10, 6, 62, 34), (40, 70))
    view = RandomView((64, 96), color=0, mosaic=1)(data)
    assert view["img"].shape == (64, 96, 3)
    assert len(view["gt_masks"]) == len(view["gt_bboxes"]) == len(view["gt_bboxes_labels"])
    painted = np.zeros((64, 96), bool)
    for x1, y1, x2, y2 in view["gt_bboxes"].tensor.round().int().clamp(min=0).tolist():
        painted[y1:y2, x1:x2] = True
    white, interior = view["img"][..., 2] > 200, np.ones((3, 3))
    assert white[ndimage.binary_erosion(painted, interior, 2)].all()
    assert not white[~ndimage.binary_dilation(painted, interior, 2)].any()
