"""Each tool's layout, written by hand from one list of objects."""

import json
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mmdet_matrixnets.datasets.checks import check_images, check_masks, check_objects, summarize
from mmdet_matrixnets.datasets.coco_file import read_coco
from mmdet_matrixnets.datasets.folder import Folder
from mmdet_matrixnets.errors import InputError

SIZE = (50, 40)
NAMES = ["no", "梁"]
OBJECTS = {f"é{i}.png": [(NAMES[i % 2], [i, 2, 30, 4]), ("no", [5, 5, 5, 20])] for i in range(5)}
OBJECTS["empty.png"] = []


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")


def draw(folder, form="NFC"):
    folder.mkdir(parents=True, exist_ok=True)
    for name in OBJECTS:
        Image.new("RGB", SIZE).save(folder / unicodedata.normalize(form, name))


def coco(prefix="", size=SIZE):
    return {
        "images": [
            {"id": i, "file_name": prefix + name, "width": size[0], "height": size[1]}
            for i, name in enumerate(OBJECTS)
        ],
        "categories": [{"id": i, "name": name} for i, name in enumerate(NAMES)],
        "annotations": [
            {"image_id": i, "category_id": NAMES.index(name), "bbox": box}
            for i, objects in enumerate(OBJECTS.values())
            for name, box in objects
        ],
    }


def corners(box):
    x, y, width, height = box
    return [[x, y], [x + width, y], [x + width, y + height], [x, y + height]]


def yolo_line(label, box, size=SIZE, polygon=False):
    x, y, width, height = box
    points = corners(box) if polygon else [[x + width / 2, y + height / 2], [width, height]]
    return " ".join([str(label), *(f"{value:.6f}" for value in (np.array(points) / size).ravel())])


def write_yolo(labels, polygon=False, newline="\n", start=""):
    for file, objects in OBJECTS.items():
        lines = [yolo_line(NAMES.index(name), box, polygon=polygon) for name, box in objects]
        if lines:
            write((labels / file).with_suffix(".txt"), start + newline.join([*lines, ""]))


def objects_of(split):
    check_images(split)
    names = {id_: name for name, id_ in split.coco.category_ids.items()}
    return {
        unicodedata.normalize("NFC", Path(image["file_name"]).name): [
            (names[entry["category_id"]], entry["bbox"])
            for entry in split.coco.annotations
            if entry["image_id"] == image["id"]
        ]
        for image in split.coco.images
    }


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
        ("train", "trainval.json", ".", "C:\\Users\\me\\"),
        ("train", "annotations.json", "JPEGImages", "JPEGImages/"),
    ],
)
def test_coco_layouts(tmp_path, split, file, images, prefix):
    write(tmp_path / file, {"info": {"description": "shapes"}, **coco(prefix)})
    write(tmp_path / "classes.txt", "no")
    write(tmp_path / "notes.json", {"year": 2024})
    draw(tmp_path / images)
    assert objects_of(Folder(tmp_path).find(split)) == OBJECTS


@pytest.mark.parametrize(("size", "form"), [((None, None), "NFC"), (SIZE, "NFD")])
def test_what_is_mended_reaches_the_run(tmp_path, size, form):
    write(tmp_path / "data/result.json", coco(size=size))
    draw(tmp_path / "data/images", form)
    split = Folder(tmp_path / "data").find("train")
    assert objects_of(split) == OBJECTS
    for image in read_coco(split.annotation_file(tmp_path / "run")).images:
        assert Image.open(split.image_folder / image["file_name"]).size == SIZE
        assert (image["width"], image["height"]) == SIZE


@pytest.mark.parametrize("polygon", [False, True])
@pytest.mark.parametrize(
    ("file", "text", "images", "labels"),
    [
        (
            "data.yaml",
            "train: ../train/images\nval: ../valid/images\nnames: [no, 梁]",
            "train/images",
            "train/labels",
        ),
        (
            "my.yml",
            "path: /home/me/set\ntrain: images/train\nval: images/train\nnames:\n  1: 梁\n  0: no",
            "images/train",
            "labels/train",
        ),
        (
            "data.yaml",
            "\ufefftrain: D:\\set\\images\\train\r\nnames: ['no', '梁']",
            "images/train",
            "labels/train",
        ),
        ("data.yaml", "train: train.txt\nnames: [no, 梁]", "images/train", "labels/train"),
        ("data.yaml", "train: /content/set/train\nnames: [no, 梁]", "train/images", "train/labels"),
        ("data.yaml", "Train: train.txt\npath: .\nnames: [no, 梁]", "images/Train", "labels/Train"),
        ("classes.txt", "no\r\n梁\r\n", "images", "labels"),
        ("obj.names", "no\n梁\n", "obj_train_data", "obj_train_data"),
    ],
)
def test_yolo_layouts(tmp_path, file, text, images, labels, polygon):
    write(tmp_path / file, text)
    write(tmp_path / "train.txt", "\n".join(f"data/{images}/{name}" for name in OBJECTS))
    draw(tmp_path / images)
    write_yolo(tmp_path / labels, polygon, *(("\r\n", "\ufeff") if "\r" in text else ()))
    folder = Folder(tmp_path)
    assert objects_of(folder.find("train")) == OBJECTS
    assert folder.find("train").coco.category_ids == {"no": 0, "梁": 1}
    assert folder.is_held_out
    if polygon:
        check_masks(folder.find("train"))


@pytest.mark.parametrize("form", ["obj_{}_data", "{}"])
def test_cvats_yolo_subsets_stay_apart(tmp_path, form):
    write(tmp_path / "obj.names", "no\n梁")
    subsets = {"train": "Train", "val": "Validation", "test": "Test"}
    for name in subsets.values():
        draw(tmp_path / form.format(name))
        write_yolo(tmp_path / form.format(name))
    for split, name in subsets.items():
        images = Folder(tmp_path).require(split).coco.images
        assert {Path(image["file_name"]).parent.name for image in images} == {form.format(name)}


def test_a_wrong_validation_path_is_named(yolo):
    write(yolo / "data.yaml", "train: images\nval: imagse/val\nnames: [no, 梁]")
    with pytest.raises(InputError, match="val names imagse/val"):
        Folder(yolo).require("train")
    write(yolo / "data.yaml", "names: [no, 梁]")
    with pytest.raises(InputError, match="needs `train`"):
        Folder(yolo).require("train")


@pytest.fixture
def yolo(tmp_path):
    write(tmp_path / "data.yaml", "train: images\nnames: [no, 梁]")
    draw(tmp_path / "images")
    write_yolo(tmp_path / "labels")
    return tmp_path


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("empty", "0 25 20 10 10", "line 1: .* as fractions"),
        ("empty", "\n0 0,5 0,5 0,1 0,1", "line 2: "),
        ("empty", "0 0.5 0.5 0.1 nan", "line 1: "),
        ("empty", "0 0.5 0.5 0.1 0.1 0.9", "line 1: "),
        ("empty", "2 0.5 0.5 0.1 0.1", "class 2 has no name"),
        ("gone", "0 0.5 0.5 0.1 0.1", "has no image"),
    ],
)
def test_a_broken_yolo_line_is_named(yolo, name, line, message):
    write(yolo / f"labels/{name}.txt", line)
    with pytest.raises(InputError, match=f"{name}.txt.*{message}"):
        Folder(yolo).find("train")


@given(st.lists(st.sampled_from(["0", "1", ".5", "-1", "1e-1", "inf", "a", "\n"]), max_size=9))
def test_any_yolo_line_gives_a_box_in_the_image_or_a_message(tmp_path_factory, words):
    root = tmp_path_factory.getbasetemp() / "any_yolo"
    write(root / "classes.txt", "a\nb")
    write(root / "a.txt", " ".join(words))
    Image.new("RGB", SIZE).save(root / "a.png")
    try:
        boxes = [entry["bbox"] for entry in Folder(root).find("train").coco.annotations]
    except InputError as error:
        boxes, message = [], str(error)
        assert "a.txt, line" in message
    assert all(0 <= x < x + w <= 50 and 0 <= y < y + h <= 40 for x, y, w, h in boxes)


@pytest.mark.parametrize("subfolder", [".", "train"])
def test_labelme(tmp_path, subfolder):
    draw(tmp_path / subfolder)
    for file, objects in OBJECTS.items():
        shapes = [
            # A rectangle may be drawn from any corner.
            {"label": name, "shape_type": kind, "points": corners(box)[::step], "group_id": None}
            for (name, box), kind, step in zip(
                objects, ["polygon", "rectangle"], [1, -2], strict=False
            )
        ]
        shapes.append({"label": "mark", "shape_type": "point", "points": [[1, 1]]})
        content = {"shapes": shapes, "imagePath": f"..\\old\\{file}", "imageData": None}
        write((tmp_path / subfolder / file).with_suffix(".json"), content)
    split = Folder(tmp_path).find("train")
    assert objects_of(split) == OBJECTS
    assert "which have no area, were left out: 6" in "".join(summarize({"train": split}))


def test_labelme_groups_and_circles(tmp_path):
    for name in ("a.png", "a.tif"):
        Image.new("RGB", SIZE).save(tmp_path / name)
    parts = [{"label": "a", "group_id": 1, "points": corners([x, 1, 4, 4])} for x in (1, 11)]
    circle = {"label": "b", "shape_type": "circle", "points": [[20, 20], [23, 24]]}
    write(tmp_path / "a.json", {"shapes": [*parts, circle], "imagePath": "a.png"})
    found = Folder(tmp_path).find("train").coco
    group, disc = found.annotations
    assert found.images[0]["file_name"] == "a.png"
    assert (group["bbox"], group["area"], len(group["segmentation"])) == ([1, 1, 14, 4], 32, 2)
    assert disc["bbox"] == pytest.approx([15, 15, 10, 10])


def test_the_held_out_split_depends_on_the_names_alone(yolo, tmp_path_factory):
    other = tmp_path_factory.mktemp("coco")
    content = coco()
    content["images"].reverse()
    write(other / "all.json", content)
    draw(other)
    train, val = (objects_of(Folder(yolo).require(name)) for name in ("train", "val"))
    assert (len(train), len(val)) == (5, 1)
    assert train | val == OBJECTS
    assert objects_of(Folder(other).require("val")) == val


def test_augmented_copies_stay_on_one_side(tmp_path):
    content = coco()
    for index, image in enumerate(content["images"]):
        image["file_name"] = f"photo{index % 2}_jpg.rf.{index}.jpg"
    write(tmp_path / "train.json", content)
    sides = [Folder(tmp_path).require(name).coco.images for name in ("train", "val")]
    assert sorted(sorted(image["id"] for image in side) for side in sides) == [[0, 2, 4], [1, 3, 5]]


def test_what_is_missing_or_ambiguous_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no train split.*data\.yaml"):
        Folder(tmp_path).require("train")
    write(tmp_path / "a.json", coco())
    draw(tmp_path / "images")
    (tmp_path / "images/empty.png").unlink()
    with pytest.raises(InputError, match=r"1 of its 6 images .*images/empty\.png"):
        check_images(Folder(tmp_path).find("train"))
    Image.new("RGB", SIZE[::-1]).save(tmp_path / "images/empty.png")
    with pytest.raises(InputError, match=r"empty\.png is 40 x 50 .*EXIF"):
        check_images(Folder(tmp_path).find("train"))
    write(tmp_path / "b.json", coco())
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
    content = coco()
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
