import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mmdet.structures.bbox import HorizontalBoxes

from mmdet_matrixnets.datasets.transforms import (
    BoxCutout,
    CenterOnCanvas,
    ColorJitterLighting,
    RandomSquareCrop,
    ShrinkToFit,
)

lengths = st.integers(1, 700)


def scene(height, width, boxes=()):
    """A grey image with a white rectangle on each box."""
    image = np.full((height, width, 3), 100, np.uint8)
    for x1, y1, x2, y2 in boxes:
        image[y1:y2, x1:x2] = 255
    return {
        "img": image,
        "img_shape": (height, width),
        "gt_bboxes": HorizontalBoxes(np.array(boxes, np.float32).reshape(-1, 4)),
        "gt_bboxes_labels": np.arange(len(boxes)),
        "gt_ignore_flags": np.zeros(len(boxes), bool),
    }


def bright_box(image):
    x, y, width, height = cv2.boundingRect((image[..., 0] > 127).astype(np.uint8))
    return [x, y, x + width, y + height]


@given(st.integers(30, 700), st.integers(30, 700), st.integers(0, 999))
def test_a_cropped_box_stays_on_its_object(height, width, seed):
    np.random.seed(seed)
    box = [width // 5, height // 3, width // 2, height - 2]
    results = RandomSquareCrop(128)(scene(height, width, [box]))
    assert results["img"].shape == (128, 128, 3)
    boxes = results["gt_bboxes"].tensor.tolist()
    assert len(boxes) == len(results["gt_bboxes_labels"]) == len(results["gt_ignore_flags"])
    assert (boxes or [[0] * 4])[0] == pytest.approx(bright_box(results["img"]), abs=1.5)


@given(lengths, lengths)
def test_any_image_can_be_augmented_without_boxes(height, width):
    results = ColorJitterLighting()(RandomSquareCrop(32)(BoxCutout()(scene(height, width))))
    assert results["img"].shape == (32, 32, 3)


def test_cutout_draws_thin_bars_both_ways():
    sizes = []
    for _ in range(300):
        black = BoxCutout()(scene(600, 600, [[250, 250, 350, 350]]))["img"][..., 0] == 0
        sizes.append([black.any(0).sum(), black.any(1).sum()])
    long = np.array([size for size in sizes if max(size) > 30])
    assert np.mean(long[:, 0] > long[:, 1]) == pytest.approx(0.5, abs=0.1)
    assert np.median(long.min(1)) == pytest.approx(10, abs=1.5)


def test_colour_jitter_equals_its_steps_one_by_one(monkeypatch):
    image = np.random.randint(0, 256, (5, 7, 3), np.uint8)
    factors = iter([0.3, -0.2, 0.1])
    monkeypatch.setattr(np.random, "permutation", lambda steps: steps[::-1])
    monkeypatch.setattr(np.random, "uniform", lambda *_: next(factors))
    monkeypatch.setattr(np.random, "normal", lambda *_: np.array([0.1, 0, 0]))
    grey = cv2.cvtColor(image.astype(np.float32), cv2.COLOR_BGR2GRAY)[..., None]
    saturated = 1.3 * image - 0.3 * grey
    expected = 1.1 * (0.8 * saturated + 0.2 * grey.mean())
    expected += 255 * 0.1 * 0.2142 * np.array([-0.5875, -0.5833, -0.5609])
    np.testing.assert_allclose(ColorJitterLighting()({"img": image})["img"], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("shape", "canvas", "box"),
    [((427, 640), (640, 1024), [62, 20, 962, 620]), ((900, 256), (1024, 384), [64, 62, 320, 962])],
)
def test_the_canvas_of_the_authors(shape, canvas, box):
    results = CenterOnCanvas()({"img": np.full((*shape, 3), 255, np.uint8)})
    assert results["img"].shape[:2] == canvas
    assert bright_box(results["img"]) == box
    assert results["img_offset"] == (box[1], box[0])
    assert results["img_shape"] == (box[3] - box[1], box[2] - box[0])


@pytest.mark.parametrize(
    ("shape", "expected"), [((40, 60), (40, 60)), ((400, 200), (100, 50)), ((2, 1000), (1, 100))]
)
def test_only_large_images_shrink(shape, expected):
    results = ShrinkToFit(100)(scene(*shape, [[0, 0, *shape[::-1]]]))
    assert results["img"].shape[:2] == expected
    assert results["gt_bboxes"].tensor.tolist() == [[0, 0, *expected[::-1]]]
