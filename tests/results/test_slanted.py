"""Thin, slanted objects keep their shape from the labels to the mask's grid, and back."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from pycocotools import mask as mask_utils
from scipy import ndimage

from mmdet_matrixnets.datasets.coverage import coverage
from mmdet_matrixnets.datasets.folder import Folder
from mmdet_matrixnets.datasets.run_lengths import Patch, encode
from mmdet_matrixnets.errors import InputError
from mmdet_matrixnets.files import OutputFolder
from mmdet_matrixnets.inference.label_folder import LabelFolder
from mmdet_matrixnets.recipes.model_choice import choose_model
from mmdet_matrixnets.recipes.options import TrainingOptions
from mmdet_matrixnets.results import Detections, masks
from mmdet_matrixnets.results.origin import Origin

SHAPE = (2000, 2000)
BITMAPS = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9))


def bar(length, width, angle):
    return cv2.boxPoints(((1000, 1000), (length, width), angle))


def box_of(points):
    return np.r_[points.min(0), points.max(0)]


def shares(convex, box, side=28):
    """Intersect a convex polygon with each cell of a box."""
    points = ((convex - box[:2]) / (box[2:] - box[:2]) * side).astype(np.float32)
    cell = np.float32([[0, 0], [1, 0], [1, 1], [0, 1]])
    cells = (cell + np.float32([x, y]) for y, x in np.ndindex(side, side))
    return np.reshape([cv2.intersectConvexConvex(points, c)[0] for c in cells], (side, side))


def detections(grid, box, origin=None):
    arrays = np.float32([box]), np.ones(1), np.zeros(1, int), grid[None]
    return Detections.of_arrays(*arrays, ["rod"], [0], origin or Origin(SHAPE))


@pytest.mark.parametrize("angle", [-80, -45, 0, 3, 30])
@pytest.mark.parametrize(("length", "width"), [(300, 60), (300, 15), (600, 12), (1800, 6)])
def test_the_rectangle_survives_the_masks_grid(length, width, angle):
    box = box_of(bar(length, width, angle))
    (found,) = detections(shares(bar(length, width, angle), box), box).rotated_boxes
    assert found[:2] == pytest.approx([1000, 1000], abs=2)
    assert found[2] == pytest.approx(length, rel=0.015)
    assert found[3] == pytest.approx(width, rel=0.08, abs=0.6)
    assert found[4] == pytest.approx(angle, abs=0.2)


def test_a_blurred_mask_in_a_loose_box_keeps_its_width():
    box = box_of(bar(1500, 10, 35)) + np.array([-20, 10, 15, 25])
    grid = ndimage.gaussian_filter(shares(bar(1500, 10, 35), box), 0.7) + 0.002
    assert grid.max() < 0.5
    assert detections(grid, box).rotated_boxes[0, 2:] == pytest.approx([1500, 10, 35], rel=0.1)


def test_a_thin_arc_keeps_its_bend():
    x = np.linspace(0, 1, 50)
    middle = 100 + 1800 * np.column_stack([x, 0.6 * x + 0.4 * x**2])
    arc = np.vstack([middle - np.array([0, 8]), middle[::-1] + np.array([0, 8])])
    grid = coverage([arc.ravel().tolist()], box_of(arc), (28, 28))
    truth = mask_utils.frPyObjects([arc.ravel().tolist()], *SHAPE)
    assert mask_utils.iou(detections(grid, box_of(arc)).run_lengths, truth, [0]) > 0.7


@pytest.mark.parametrize("angle", [-45, 10, 71])
def test_coverage_is_the_area_within_each_pixel(angle):
    corners = bar(1500, 4, angle)
    box = box_of(corners) + np.array([30, -10, 10, -5])
    drawn = coverage([corners.ravel().tolist()], box, (28, 28))
    np.testing.assert_allclose(drawn, shares(corners, box), atol=0.03)
    assert drawn.sum() == pytest.approx(shares(corners, box).sum(), rel=0.01)


@given(BITMAPS, st.integers(1, 5), st.integers(1, 5))
def test_the_coverage_of_run_lengths_is_the_mean_of_their_pixels(pixels, height, width):
    rle, (rows, columns) = encode(Patch(pixels, 2, 1), (12, 12)), pixels.shape
    fine = pixels.repeat(height, 0).repeat(width, 1).reshape(height, rows, width, columns)
    drawn = coverage(rle, (2, 1, 2 + columns, 1 + rows), (height, width))
    np.testing.assert_allclose(drawn, fine.mean((1, 3)), atol=1e-6)


@given(BITMAPS.filter(np.any))
def test_no_turned_rectangle_around_a_masks_pixels_is_tighter(pixels):
    x, y, length, width, angle = masks.rotated_box(encode(Patch(pixels, 3, 2), (12, 12)), [0] * 4)
    assert length >= width
    assert -90 <= angle < 90
    centres = np.argwhere(pixels)[:, ::-1] + (3.5, 2.5) - (x, y)
    turns = np.radians([angle, *np.arange(0, 90, 0.25)])
    along = centres @ [np.cos(turns), np.sin(turns)]
    across = centres @ [-np.sin(turns), np.cos(turns)]
    areas = np.ptp(along, axis=0) * np.ptp(across, axis=0)
    assert areas[0] <= areas.min() + 1e-3
    # Each side lies within half a pixel of the outermost centre.
    for offsets, side in ((along[:, 0], length), (across[:, 0], width)):
        assert offsets.min() == pytest.approx(-offsets.max(), abs=1e-3)
        assert -1e-3 <= side / 2 - offsets.max() <= 0.501


@given(st.floats(60, 1900), st.floats(6, 50), st.floats(-90, 90))
def test_a_drawn_bar_gives_back_its_length_width_and_angle(length, width, angle):
    (rle,) = mask_utils.frPyObjects([bar(length, width, angle).ravel().tolist()], *SHAPE)
    *found, turn = masks.rotated_box(rle, [0] * 4)
    # The outermost centres of pixels lie up to a pixel inside each edge.
    assert found == pytest.approx([1000, 1000, length, width], abs=2)
    assert abs((turn - angle + 90) % 180 - 90) < np.degrees(2 / length)


@given(BITMAPS)
def test_outlines_enclose_the_mask_with_its_holes_filled(pixels):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(masks, "_POLYGON_TOLERANCE", 0)
        polygons = masks.outlines(encode(Patch(pixels, 0, 0), pixels.shape))
    filled = ndimage.binary_fill_holes(pixels)
    assert len(polygons) == ndimage.label(filled, np.ones((3, 3)))[1]
    for (y, x), is_inside in np.ndenumerate(filled):
        assert (
            sum(cv2.pointPolygonTest(p, (x + 0.5, y + 0.5), False) > 0 for p in polygons)
            == is_inside
        )


@pytest.mark.parametrize("angle", [-70, -30, 15, 45])
def test_oriented_labels_read_back_and_train_masks(tmp_path, angle):
    Image.new("L", SHAPE).save(tmp_path / "a.jpg")
    corners, origin = bar(1500, 10, angle), Origin(SHAPE, tmp_path / "a.jpg")
    found = detections(shares(corners, box_of(corners)), box_of(corners), origin)
    with LabelFolder(OutputFolder(tmp_path / "out"), "yolo-obb", {"rod": 0}, 0, ["a.jpg"]) as sink:
        sink.add("a.jpg", found)
    split = Folder(tmp_path / "out").whole()
    ((polygon,),) = (entry["segmentation"] for entry in split.coco.annotations)
    distances = np.linalg.norm(np.reshape(polygon, (4, 1, 2)) - corners, axis=2)
    assert distances.min(0).max() < 2
    cfg, _ = choose_model(
        None, TrainingOptions(data=tmp_path, light=True), [split, split], None, ""
    )
    assert cfg.model.type == "MatrixMaskDetector"


def test_oriented_labels_stay_in_the_image_and_need_masks():
    found = detections(
        np.tri(30, 50, dtype=bool) & ~np.tri(30, 50, -9, bool), [0, 0, 30, 30], Origin((30, 50))
    )
    assert all(0 <= float(value) <= 1 for value in found.to_yolo_obb().split())
    found.run_lengths = None
    with pytest.raises(InputError, match="predicts none"):
        found.to_yolo_obb()
