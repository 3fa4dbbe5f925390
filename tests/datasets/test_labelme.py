"""labelme's shapes, and how a label file finds its image."""

import json

import pytest
from label_writers import (
    SIZE,
    corners,
    draw,
    embed,
    objects_of,
    read,
    shape,
    summary,
    write,
    write_labelme,
)
from PIL import Image
from pycocotools.coco import COCO

from mmdet_matrixnets.datasets.checks import check_masks
from mmdet_matrixnets.datasets.classes import choose_classes
from mmdet_matrixnets.datasets.folder import Folder
from mmdet_matrixnets.errors import InputError

BOX = [1, 2, 30, 4]
CAT = [("cat", BOX)]


def label(root, *shapes):
    draw(root, ["a.png"])
    write(root / "a.json", {"shapes": shapes, "imagePath": "..\\old\\a.png"})
    return Folder(root).find("train")


def test_each_kind_of_shape(tmp_path):
    split = label(
        tmp_path,
        *(shape("parts", [x, 1, 4, 4], "polygon", group_id=1) for x in (1, 11)),
        shape("from any corner", BOX, points=corners(BOX)[::-2]),
        shape("disc", BOX, "circle", points=[[20, 20], [23, 24]]),
        shape("painted", [46, 7, 5, 2], "mask", mask=embed(Image.new("1", (6, 3), 1))),
        shape("mark", BOX, "line"),
    )
    parts, rectangle, disc, painted = split.coco.annotations
    assert (parts["bbox"], parts["area"], len(parts["segmentation"])) == ([1, 1, 14, 4], 32, 2)
    assert rectangle["bbox"] == BOX
    assert disc["bbox"] == pytest.approx([15, 15, 10, 10])
    assert (painted["bbox"], painted["area"]) == ([46, 7, 4, 3], 12)
    assert "which have no area, were left out: 1" in summary(tmp_path)


def test_a_region_to_ignore_is_a_crowd_of_every_class(tmp_path):
    objects = [shape(name, BOX, "polygon") for name in ("cat", "dog", "_background_")]
    split = label(tmp_path, *objects, shape("__ignore__", [9, 9, 5, 5]))
    assert split.coco.category_ids == {"cat": 1, "dog": 2}
    crowds = [(e["category_id"], e["bbox"]) for e in split.coco.annotations if e["iscrowd"]]
    assert crowds == [(1, [9, 9, 5, 5]), (2, [9, 9, 5, 5])]
    check_masks(split)


def test_spacing_makes_no_second_class_and_letter_case_is_told(tmp_path):
    names = ["red box", " red  box ", "Red box"]
    split = label(tmp_path, *(shape(name, [x, 1, 4, 4]) for x, name in enumerate(names)))
    assert list(split.coco.category_ids) == ["Red box", "red box"]
    assert "by letter case alone: 1" in summary(tmp_path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"label": " "}, r"shapes\[0\] needs a label"),
        ({"points": [[1, 1]]}, "at least 2 finite points"),
        ({"points": 3}, "not as labelme writes it"),
        ({"shape_type": "mask", "mask": "AAAA"}, "a mask of a.png cannot be read"),
    ],
)
def test_a_broken_shape_is_named(tmp_path, fields, message):
    with pytest.raises(InputError, match=message):
        label(tmp_path, shape("cat", BOX) | fields)


def test_sorted_keys_put_the_shapes_after_a_long_image(tmp_path):
    draw(tmp_path, ["a.png"])
    content = {"shapes": [shape("cat", BOX)], "imageData": "A" * 9000, "imagePath": "a.png"}
    write(tmp_path / "a.json", json.dumps(content, sort_keys=True))
    assert read(tmp_path) == {"a.png": CAT}


def test_embedded_images_outlive_the_reader_in_the_work_directory(tmp_path):
    write_labelme(tmp_path / "data", {"a.png": CAT}, embedded=True)
    path = Folder(tmp_path / "data").whole().annotation_file(tmp_path / "run", "all")
    (image,) = COCO(path).imgs.values()
    assert image["file_name"].startswith(str(tmp_path / "run"))
    with Image.open(image["file_name"]) as opened:
        assert opened.size == SIZE
    assert [file.name for file in (tmp_path / "data").iterdir()] == ["a.json"]


@pytest.mark.parametrize(
    ("file", "stated", "images", "expected"),
    [
        ("a.json", "a.tif", ["a.png", "a.tif"], "a.tif"),
        ("renamed.json", "old.png", ["old.png", "renamed.png"], "renamed.png"),
        ("A.JSON", "", ["a.png"], "a.png"),
        ("x/a.json", "../y/b.png", ["y/b.png"], "y/b.png"),
        (
            "annotations/000000000139.json",
            "",
            ["images/000000000139.png"],
            "images/000000000139.png",
        ),
        ("boxes/two/a.json", "a.png", ["photos/one/a.png", "photos/two/a.png"], "photos/two/a.png"),
    ],
)
def test_a_file_finds_its_image(tmp_path, file, stated, images, expected):
    draw(tmp_path, images)
    write(tmp_path / file, {"shapes": [shape("cat", BOX)], "imagePath": stated})
    assert objects_of(Folder(tmp_path).find("train"), str) == {expected: CAT}


def test_a_file_without_its_image_takes_none_from_another_folder(tmp_path):
    draw(tmp_path, ["monday/1.png", "tuesday/2.png"])
    write_labelme(tmp_path, {"monday/1.png": CAT, "monday/2.png": CAT})
    assert read(tmp_path) == {"1.png": CAT}
    assert "of their own were left out: 1, such as monday/2.json" in summary(tmp_path)
    assert "without a labelme file were left out: 1, such as tuesday/2.png" in summary(tmp_path)


def test_a_test_folder_may_lack_a_trained_class(tmp_path):
    split = label(tmp_path, shape("dog", BOX))
    ids = choose_classes(split, [split], ["cat", "dog"])
    assert list(ids) == ["cat", "dog"]
    assert ids["cat"] != ids["dog"] == split.coco.annotations[0]["category_id"]
