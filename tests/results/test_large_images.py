"""Results on large images take little memory, and their pictures show what is small."""

import tracemalloc

import numpy as np
import pytest

from mmdet_matrixnets.datasets.lazy_masks import LazyMasks
from mmdet_matrixnets.results import Detections, sheets
from mmdet_matrixnets.results.origin import Origin

RED = (0, 0, 255)


def detections(image, boxes, masks=None):
    arrays = np.float32(boxes).reshape(-1, 4), np.ones(len(boxes)), np.zeros(len(boxes), int), masks
    return Detections.of_arrays(*arrays, ["a"], [1], Origin(image.shape[:2], pixels=image))


def count_red(picture):
    return (np.abs(np.asarray(picture, int) - RED[::-1]).max(2) < 60).sum()


def test_masks_across_the_image_make_no_array_of_its_size():
    image = np.zeros((8000, 10_000, 3), np.uint8)
    grids = np.float32([np.eye(28) / 10, np.tri(28)])
    detections(image[:9, :9], [[0, 0, 5, 5]]).plot()  # This imports the renderer.
    tracemalloc.start()
    try:
        found = detections(image, [[0, 0, 10_000, 8000]] * 2, grids)
        areas = [entry["area"] for entry in found.to_coco(1)]
        texts = found.to_yolo(), found.to_yolo_obb(), found.to_csv("a")
        picture = np.asarray(found.plot())
        assert tracemalloc.get_traced_memory()[1] < image[..., 0].size * 0.7
    finally:
        tracemalloc.stop()
    assert areas == pytest.approx([80e6 / 280, 80e6 * 29 / 56], rel=0.02)
    assert [text.count("\n") for text in texts] == [2, 2, 3]
    assert picture[1000, 200].any()
    assert not picture[200, 1000].any()


@pytest.mark.parametrize("shape", [(3000, 4000), (512, 8192), (8192, 512), (70, 70_000)])
def test_a_speck_is_shown_at_full_detail_and_not_painted_over(shape):
    image = np.zeros((*shape, 3), np.uint8)
    y, x = shape[0] - 20, shape[1] // 3
    image[y : y + 5, x : x + 5] = RED
    found = detections(image, [[x, y, x + 5, y + 5]])
    assert max(found.plot().size) < 3000
    assert count_red(found.plot()) >= 12
    assert found.plot(full_size=True).size == shape[::-1]


def test_a_wrapped_strip_shows_all_of_its_length():
    image = np.zeros((100, 7000, 3), np.uint8)
    image[50] = RED
    assert count_red(detections(image, []).plot()) == 7000


def test_the_truth_gets_the_same_views_and_its_masks_stay_small():
    image = np.zeros((3000, 4000, 3), np.uint8)
    image[2000:2006, 3000:3006] = RED
    labelled = LazyMasks([[[3000, 2000, 3006, 2000, 3006, 2006, 3000, 2006]]], (3000, 4000), (3, 4))
    truth = detections(image, [[3000, 2000, 3006, 2006]], labelled.run_lengths())
    assert truth.to_coco(1)[0]["area"] == 36
    left, right = np.hsplit(sheets.picture(image, detections(image, []), truth)[..., ::-1], 2)
    assert count_red(left) == 0  # The mask tints it.
    assert count_red(right) >= 36
