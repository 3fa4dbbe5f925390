import csv
import io

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as mask_utils

from mmdet_matrixnets.datasets.run_lengths import Patch, encode, spans
from mmdet_matrixnets.results import Detections
from mmdet_matrixnets.results.origin import Origin

SHAPE = (60, 100)
BOXES = np.array([[60, 30, 90, 50], [10, 30, 40, 50], [45, 2, 55, 12]], np.float32)


def detections(masks=None, boxes=BOXES, classes=("car", "=1+1")):
    scores, labels = np.array([0.5, 0.9, 0.2])[: len(boxes)], np.array([0, 0, 1])[: len(boxes)]
    origin = Origin(SHAPE, pixels=np.zeros((*SHAPE, 3), np.uint8))
    return Detections.of_arrays(boxes, scores, labels, masks, classes, (7, 8), origin)


def filled():
    masks = np.zeros((3, *SHAPE), bool)
    for mask, (x1, y1, x2, y2) in zip(masks, BOXES.astype(int), strict=True):
        mask[y1:y2, x1:x2] = True
    return masks


@given(
    arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9)),
    st.tuples(*[st.integers(0, 3)] * 4),
)
def test_run_lengths_of_a_patch_are_pycocotools(pixels, margins):
    top, bottom, left, right = margins
    whole = np.pad(pixels, [(top, bottom), (left, right)])
    rle = encode(Patch(pixels, left, top), whole.shape)
    assert rle["counts"] == mask_utils.encode(np.asfortranarray(whole))["counts"].decode()
    drawn = np.zeros(whole.shape, int)
    for x1, y1, x2, y2 in spans(rle):
        drawn[y1:y2, x1:x2] += 1
    assert np.array_equal(drawn, whole)


def test_indexing_and_filtering_keep_all_fields_together():
    found = detections(filled())
    assert found.scores.tolist() == [0.9, 0.5, 0.2]
    for part in (
        found[2],
        found[-1:],
        found[[2]],
        found[found.scores < 0.3],
        found.filter(0, "=1+1"),
    ):
        assert (part.names, part.category_ids, part.boxes.tolist()) == (
            ["=1+1"],
            [8],
            [[45, 2, 55, 12]],
        )
        assert np.array_equal(part.masks, filled()[2:])
    assert (len(found.filter(0.5, [0])), len(found.filter(1)), len(list(found))) == (2, 0, 3)


def test_instances_of_one_class_get_masks_of_different_colours():
    picture = np.asarray(detections(filled()).plot())
    assert picture[45, 25].any()
    assert picture[45, 75].any()
    assert picture[45, 25].tolist() != picture[45, 75].tolist()
    assert not picture[57, 50].any()


def test_supervision_gets_boxes_names_and_masks():
    theirs = detections(filled()).to_supervision()
    assert theirs.xyxy.tolist() == BOXES[[1, 0, 2]].tolist()
    assert theirs["class_name"].tolist() == ["car", "car", "=1+1"]
    assert np.array_equal(np.asarray(theirs.mask), filled()[[1, 0, 2]])
    assert len(detections(filled()).filter(1).to_supervision()) == 0


def test_label_formats_by_hand():
    found = detections()[0]
    assert found.to_table() == [
        {"class": "car", "x1": 10, "y1": 30, "x2": 40, "y2": 50, "score": 0.9}
    ]
    assert [*map(float, found.to_yolo().split())] == pytest.approx([0, 0.25, 2 / 3, 0.3, 1 / 3])
    assert found.to_labelme("a.png")["shapes"][0]["points"] == [[10, 30], [40, 50]]
    assert "<xmin>10</xmin>" in found.to_voc("a.png")
    (shape,) = detections(filled())[0].to_labelme("a.png")["shapes"]
    assert sorted(shape["points"]) == [[10, 30], [10, 50], [40, 30], [40, 50]]


def test_a_spreadsheet_runs_no_name():
    rows = list(csv.DictReader(io.StringIO(detections().to_csv("@a.png"))))
    assert (rows[2]["file_name"], rows[2]["class"]) == ("'@a.png", "'=1+1")


@pytest.mark.parametrize("angle", [-60, -20, 0, 35])
def test_a_slanted_mask_gives_its_rectangle(angle):
    y, x = np.mgrid[: SHAPE[0], : SHAPE[1]] + 0.5 - np.array([30, 50])[:, None, None]
    cos, sin = np.cos(np.radians(angle)), np.sin(np.radians(angle))
    mask = (abs(x * cos + y * sin) < 25) & (abs(y * cos - x * sin) < 4)
    found = detections(mask[None], BOXES[:1])
    np.testing.assert_allclose(found.rotated_boxes[0], [50, 30, 50, 8, angle], atol=1)
    corners = np.array(found.to_yolo_obb().split()[1:], np.float32).reshape(4, 2) * SHAPE[::-1]
    assert cv2.contourArea(corners.astype(np.float32)) == pytest.approx(400, rel=0.1)
