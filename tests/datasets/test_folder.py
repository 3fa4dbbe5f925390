"""COCO's layouts, the held-out split, the summary, and the files that a run writes."""

import json
import subprocess
import sys
import unicodedata

import pytest
from label_writers import (
    SIZE,
    coco,
    draw,
    objects_of,
    read,
    summary,
    write,
    write_labelme,
    write_yolo,
    yolo_line,
)
from PIL import Image
from pycocotools.coco import COCO

from mmdet_matrixnets.datasets.checks import check_images, check_masks, check_objects
from mmdet_matrixnets.datasets.coco_file import read_coco
from mmdet_matrixnets.datasets.folder import Folder
from mmdet_matrixnets.errors import InputError

NAMES = ["no", "梁"]
OBJECTS = {f"é{i}.png": [(NAMES[i % 2], [i, 2, 30, 4]), ("no", [5, 5, 5, 20])] for i in range(5)}
OBJECTS["empty.png"] = []


@pytest.fixture
def yolo(tmp_path):
    write(tmp_path / "data.yaml", "train: images\nnames: [no, 梁]")
    draw(tmp_path / "images", OBJECTS)
    write_yolo(tmp_path / "labels", OBJECTS, NAMES)
    return tmp_path


@pytest.mark.parametrize(
    ("split", "file", "images", "prefix"),
    [
        ("train", "annotations/train.json", "images", ""),
        ("train", "annotations/instances_train2017.json", "train2017", ""),
        ("test", "annotations/image_info_test-dev2017.json", "test2017", ""),
        ("val", "valid/_annotations.coco.json", "valid", ""),
        ("train", "annotations/instances_default.json", "images/default", ""),
        ("train", "annotations/instances_default.json", "images", ""),
        ("val", "annotations/instances_Validation.json", "images/Validation", ""),
        ("train", "result.json", "images", "images\\"),
        ("train", "result.json", "images", "/data/upload/3/"),
        ("train", "result.json", "images", "/data/local-files/?d=my%20photos/"),
        ("train", "result.json", "photos/2024", ""),
        ("val", "Annotations/VAL.JSON", "Images", ""),
        ("train", "trainval.json", ".", "C:\\Users\\me\\"),
        ("train", "annotations.json", "JPEGImages", "JPEGImages/"),
    ],
)
def test_coco_layouts(tmp_path, split, file, images, prefix):
    write(tmp_path / file, {"info": {"description": "shapes"}, **coco(OBJECTS, NAMES, prefix)})
    write(tmp_path / "classes.txt", "no")
    write(tmp_path / "notes.json", {"year": 2024})
    draw(tmp_path / images, OBJECTS)
    assert objects_of(Folder(tmp_path).find(split)) == OBJECTS


@pytest.mark.parametrize(("size", "form"), [((None, None), "NFC"), (SIZE, "NFD")])
def test_what_is_mended_reaches_the_run(tmp_path, size, form):
    write(tmp_path / "data/result.json", coco(OBJECTS, NAMES, size=size))
    draw(tmp_path / "data/images", [unicodedata.normalize(form, name) for name in OBJECTS])
    split = Folder(tmp_path / "data").find("train")
    assert objects_of(split) == OBJECTS
    for image in read_coco(split.annotation_file(tmp_path / "run", "train")).images:
        assert Image.open(split.image_folder / image["file_name"]).size == SIZE
        assert (image["width"], image["height"]) == SIZE


def test_the_held_out_split_depends_on_the_names_alone(yolo, tmp_path_factory):
    other = tmp_path_factory.mktemp("coco")
    content = coco(OBJECTS, NAMES)
    content["images"].reverse()
    write(other / "all.json", content)
    draw(other, OBJECTS)
    train, val = (objects_of(Folder(yolo).require(name)) for name in ("train", "val"))
    assert (len(train), len(val)) == (5, 1)
    assert train | val == OBJECTS
    assert objects_of(Folder(other).require("val")) == val


def test_augmented_copies_stay_on_one_side(tmp_path):
    content = coco(OBJECTS, NAMES)
    for index, image in enumerate(content["images"]):
        image["file_name"] = f"photo{index % 2}_jpg.rf.{index}.jpg"
    write(tmp_path / "train.json", content)
    sides = [Folder(tmp_path).require(name).coco.images for name in ("train", "val")]
    assert sorted(sorted(image["id"] for image in side) for side in sides) == [[0, 2, 4], [1, 3, 5]]


def test_cases_with_one_file_name_are_held_out_by_their_folders(tmp_path):
    objects = {f"case{i}/image.png": [("no", [i, 1, 5, 5])] for i in range(10)}
    draw(tmp_path, objects)
    write_labelme(tmp_path, objects)
    train, val = (objects_of(Folder(tmp_path).require(name), str) for name in ("train", "val"))
    assert (len(train), len(val)) == (8, 2)
    assert train | val == objects


def test_escapes_in_names_are_decoded_only_if_the_name_does_not_exist(tmp_path):
    objects = {"my%20photo.png": [("no", [1, 1, 5, 5])]}
    write(tmp_path / "result.json", coco(objects, NAMES))
    draw(tmp_path / "images", ["my photo.png"])
    assert list(read(tmp_path)) == ["my photo.png"]
    assert "another path: 1, such as my%20photo.png as my photo.png" in summary(tmp_path)
    draw(tmp_path / "images", objects)
    assert read(tmp_path) == objects


def test_files_that_no_split_uses_are_counted(tmp_path):
    write(tmp_path / "train.json", coco(OBJECTS, NAMES))
    draw(tmp_path, [*OBJECTS, "extra.png", "test/a.png", ".hidden/a.png"])
    write(tmp_path / "phone.HEIC", "")
    write(tmp_path / "boxes.xml", "<annotations/>")
    assert summary(tmp_path).splitlines()[-5:] == [
        "Not part of train:",
        "  other text files, which were not read as labels: 1, such as boxes.xml",
        "  images that the labels do not name: 1, such as extra.png",
        "  images in a format that cannot be read; save them as JPEG or PNG: 1, such as phone.HEIC",
        "  files in the folders of test: 1, such as test/a.png",
    ]


def test_an_unknown_folder_is_described(tmp_path):
    draw(tmp_path / "photos", OBJECTS)
    write(tmp_path / "truth/a.mat", "")
    with pytest.raises(InputError, match=r"holds photos/\*\.png \(6\), truth/\*\.mat \(1\)"):
        Folder(tmp_path).require("train")


def test_a_link_to_a_folder_above_is_not_followed(yolo):
    (yolo / "images/loop").symlink_to(yolo)
    assert read(yolo) == OBJECTS


def test_a_runs_file_opens_in_pycocotools_with_the_area_of_the_mask(yolo, tmp_path_factory):
    write(yolo / "labels/empty.txt", "1 0.2 0.25 0.6 0.25 0.2 0.75")
    path = Folder(yolo).whole().annotation_file(tmp_path_factory.mktemp("run"), "val")
    assert path.name.startswith("val_")
    opened = COCO(path)
    assert sorted(opened.anns) == list(range(1, 12))
    (triangle,) = (entry for entry in opened.anns.values() if "segmentation" in entry)
    assert (triangle["bbox"], triangle["area"]) == ([10, 10, 20, 20], 200)
    assert opened.annToMask(triangle).sum() == pytest.approx(200, abs=10)
    assert len(opened.loadRes([triangle | {"score": 1}]).anns) == 1


def test_reading_labels_does_not_import_torch(yolo):
    script = """
import pathlib, sys
from mmdet_matrixnets.datasets import checks, folder
checks.summarize({"train": folder.Folder(pathlib.Path(sys.argv[1])).require("train")})
assert not {"torch", "mmengine"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script, yolo], check=True)


def test_what_is_missing_or_ambiguous_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no train split.*data\.yaml"):
        Folder(tmp_path).require("train")
    write(tmp_path / "a.json", coco(OBJECTS, NAMES))
    draw(tmp_path / "images", OBJECTS)
    (tmp_path / "images/empty.png").unlink()
    with pytest.raises(InputError, match=r"1 of its 6 images .*images/empty\.png"):
        check_images(Folder(tmp_path).find("train"))
    Image.new("RGB", SIZE[::-1]).save(tmp_path / "images/empty.png")
    with pytest.raises(InputError, match=r"empty\.png is 40 x 50 .*EXIF"):
        check_images(Folder(tmp_path).find("train"))
    write(tmp_path / "b.json", coco(OBJECTS, NAMES))
    with pytest.raises(InputError, match=r"a\.json and .*b\.json could both"):
        Folder(tmp_path).find("train")


@pytest.mark.parametrize(
    ("fields", "check", "message"),
    [
        ({"iscrowd": 1, "attributes": {}}, check_objects, "1 masks, .* of é0.png, .*CVAT"),
        ({"segmentation": {"size": [9, 9], "counts": [81]}}, check_masks, "é0.png is neither"),
        ({"segmentation": [[0, 0, 5, 5, 0, float("nan")]]}, check_masks, "é0.png is neither"),
        ({"segmentation": []}, check_masks, 'é0.png has no "segmentation"'),
    ],
)
def test_unusable_masks_are_named(tmp_path, fields, check, message):
    content = coco(OBJECTS, NAMES)
    for entry in content["annotations"]:
        entry["segmentation"] = {"size": [40, 50], "counts": [100, 20, 1880]}
    write(tmp_path / "train.json", content)
    check(Folder(tmp_path).find("train"))
    content["annotations"][0].update(fields)
    write(tmp_path / "train.json", content)
    with pytest.raises(InputError, match=message):
        check(Folder(tmp_path).find("train"))


def test_cvats_own_masks_are_refused(real_data, tmp_path):
    (tmp_path / "train.json").symlink_to(real_data / "tool_exports/cvat_masks.json")
    with pytest.raises(InputError, match=r"75 masks.*CVAT"):
        check_objects(Folder(tmp_path).find("train"))


def test_facade_gives_the_same_boxes_as_coco_and_as_yolo(real_data, tmp_path):
    content = json.loads((real_data / "facade/annotations/train.json").read_text())
    ids = [category["id"] for category in content["categories"]]
    write(
        tmp_path / "data.yaml",
        {"train": "images", "names": [c["name"] for c in content["categories"]]},
    )
    (tmp_path / "images").mkdir()
    for image in content["images"]:
        name, size = image["file_name"], (image["width"], image["height"])
        (tmp_path / "images" / name).symlink_to(real_data / "facade/images" / name)
        entries = [entry for entry in content["annotations"] if entry["image_id"] == image["id"]]
        lines = [yolo_line(ids.index(e["category_id"]), e["bbox"], size) for e in entries]
        write((tmp_path / "labels" / name).with_suffix(".txt"), "\n".join(lines))
    found, expected = (
        objects_of(Folder(r).find("train")) for r in (tmp_path, real_data / "facade")
    )
    assert sum(map(len, found.values())) == 16_088
    assert found == expected
