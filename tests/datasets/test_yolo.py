"""YOLO's paths, lists of classes and rows."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_writers import draw, objects_of, read, summary, write, write_labelme, write_yolo
from PIL import features

from mmdet_matrixnets.datasets.folder import Folder
from mmdet_matrixnets.errors import InputError

NAMES = ["no", "梁"]
OBJECTS = {"é.png": [("梁", [1, 2, 30, 4]), ("no", [5, 5, 5, 20])], "empty.png": []}
ROW, BOX = "0.5 0.5 0.2 0.25", [20, 15, 10, 10]


def add(root, image, text=f"0 {ROW}"):
    """Write an image, and its label file where Ultralytics has it."""
    draw(root, [image])
    write((root / image.replace("images/", "labels/")).with_suffix(".txt"), text)


@pytest.fixture
def yolo(tmp_path):
    write(tmp_path / "data.yaml", "train: images\nnames: [cat, dog]")
    add(tmp_path, "images/a.png")
    return tmp_path


@pytest.mark.parametrize(
    ("file", "text", "images", "labels"),
    [
        (
            "data.yaml",
            "train: ../train/images\nval: ../valid/images",
            "train/images",
            "train/labels",
        ),
        ("my.yml", "path: /me/set\ntrain: images/a\nval: images/a", "images/a", "labels/a"),
        ("data.yaml", "train: D:\\set\\images\\train", "images/train", "labels/train"),
        ("data.yaml", "train: train.txt", "images/train", "labels/train"),
        ("data.yaml", "train: /content/set/train", "train/images", "train/labels"),
        ("data.yaml", "Train: train.txt\npath: .", "images/Train", "labels/Train"),
        ("DATA.YAML", "train: images/train", "Images/Train", "LABELS/train"),
        ("data.yaml", "train: train.txt", "JPEGImages", "labels"),
        ("classes.txt", "no\n梁\n", "images", "labels"),
        ("classes.txt", "no\n梁\n", "images", "images"),
        ("labels/classes.txt", "no\n梁\n", "images", "labels"),
        ("annotations/classes.txt", "no\n梁\n", "images", "annotations"),
        ("obj.names", "no\n梁\n", "obj_train_data", "obj_train_data"),
        ("voc.names", "no\n梁\n", "obj", "obj"),
    ],
)
def test_layouts(tmp_path, file, text, images, labels):
    write(tmp_path / file, f"{text}\nnames: [no, 梁]" if ":" in text else text)
    write(tmp_path / "train.txt", "\n".join(f"data/{images}/{name}" for name in OBJECTS))
    draw(tmp_path / images, OBJECTS)
    write_yolo(tmp_path / labels, OBJECTS, NAMES)
    folder = Folder(tmp_path)
    assert objects_of(folder.find("train")) == OBJECTS
    assert folder.find("train").coco.category_ids == {"no": 0, "梁": 1}
    assert folder.is_held_out


@pytest.mark.parametrize("form", ["obj_{}_data", "{}"])
def test_cvats_subsets_stay_apart(tmp_path, form):
    write(tmp_path / "obj.names", "cat")
    subsets = {"train": "Train", "val": "Validation", "test": "Test"}
    for split, name in subsets.items():
        add(tmp_path, f"{form.format(name)}/of_{split}.png")
    for split in subsets:
        assert list(read(tmp_path, split)) == [f"of_{split}.png"]


def test_darknets_settings_name_the_splits(tmp_path):
    write(tmp_path / "coco.names", "person")
    write(tmp_path / "obj.names", "cat")
    write(tmp_path / "obj.data", "classes = 1\ntrain = data/train.txt\nvalid = data/test.txt")
    for name in ("train", "test"):
        write(tmp_path / f"{name}.txt", f"data/obj/{name}1.png")
        add(tmp_path, f"obj/{name}1.png")
    assert read(tmp_path, "val") == {"test1.png": [("cat", BOX)]}
    (tmp_path / "obj.names").rename(tmp_path / "voc.names")
    with pytest.raises(InputError, match="could both list the classes"):
        read(tmp_path)


@pytest.mark.parametrize(("line", "images"), [("a", ["a.png", "b.png"]), ("a.png", ["a.png"])])
def test_only_a_list_of_images_is_a_split(tmp_path, line, images):
    write(tmp_path / "classes.txt", "cat")
    write(tmp_path / "train.txt", line)
    write(tmp_path / "val.txt", line.replace("a", "b"))
    add(tmp_path, "images/a.png")
    add(tmp_path, "images/b.png")
    assert list(read(tmp_path)) == images


def test_a_path_that_exists_means_what_it_says(tmp_path):
    for image in ("v1/images/train/old", "v1/images/val/far", "v2/images/train/new"):
        add(tmp_path, f"{image}.png")
    add(tmp_path, "v2/images/val/near.png")
    paths = f"train: [images/train, ../v1/images/train]\nval: {tmp_path}/v1/images/val"
    write(tmp_path / "v2/data.yaml", f"{paths}\nnames: [cat]")
    assert read(tmp_path / "v2") == {"new.png": [("cat", BOX)], "old.png": [("cat", BOX)]}
    assert list(read(tmp_path / "v2", "val")) == ["far.png"]
    assert "last parts" not in summary(tmp_path / "v2")
    (tmp_path / "v1").rename(tmp_path / "moved")
    with pytest.raises(InputError, match="one does not exist"):
        read(tmp_path / "v2")


def test_a_lists_dot_is_its_own_folder(yolo):
    write(yolo / "data.yaml", "train: other/list.txt\nnames: [cat, dog]")
    write(yolo / "other/list.txt", "./images/a.png")
    add(yolo, "other/images/a.png", f"1 {ROW}")
    assert read(yolo) == {"a.png": [("dog", BOX)]}


def test_a_path_that_was_guessed_is_told(yolo):
    write(yolo / "data.yaml", "train: /other/machine/images/train\nnames: [cat]")
    add(yolo, "images/train/b.png")
    assert "last parts: 1, such as /other/machine/images/train as images/train" in summary(yolo)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: images\nval: imagse/val\nnames: [cat]", "val names imagse/val"),
        ("names: [cat]", "needs `train`"),
        ("train: images\nnames: [[cat]]", "needs `names`"),
        ("train: {a: b}\nnames: [cat]", "must be a path"),
        ("train: [", "not valid YAML"),
    ],
)
def test_a_broken_description_is_named(yolo, text, message):
    write(yolo / "data.yaml", text)
    with pytest.raises(InputError, match=message):
        Folder(yolo).require("train")


def test_every_file_is_used_or_counted(yolo):
    draw(yolo / "images", ["beside.png", "UPPER.PNG", "none.png"])
    write(yolo / "images/phone.heic", "")
    for name in ("images/beside.txt", "labels/UPPER.TXT", "images/a.txt", "labels/phone.txt"):
        write(yolo / name, f"1 {ROW}")
    write(yolo / "labels/a.txt", f"0 {ROW}\n0 {ROW}")
    dog = [("dog", BOX)]
    assert read(yolo) == {
        "a.png": [("cat", BOX)],
        "beside.png": dog,
        "UPPER.PNG": dog,
        "none.png": [],
    }
    text = summary(yolo)
    assert "taken as background: 1, such as images/none.png" in text
    assert "image of their own were left out: 1, such as labels/phone.txt" in text
    assert "not where their image's is: 1, such as images/a.txt" in text
    assert "JPEG or PNG: 1, such as images/phone.heic" in text
    assert "repeat another were left out: 1, such as in images/a.png" in text


@pytest.mark.skipif(not features.check("avif"), reason="this Pillow has no AVIF")
def test_an_avif_keeps_its_label(yolo):
    add(yolo, "images/z.avif")
    assert read(yolo)["z.avif"] == [("cat", BOX)]


def test_a_split_may_have_its_own_list_of_classes(tmp_path):
    write(tmp_path / "classes.txt", "cat\ndog")
    write(tmp_path / "labels/val/classes.txt", "dog\ncat")
    add(tmp_path, "images/train/a.png")
    add(tmp_path, "images/val/b.png")
    assert read(tmp_path) == {"a.png": [("cat", BOX)]}
    assert read(tmp_path, "val") == {"b.png": [("dog", BOX)]}
    write(tmp_path / "labels/val/classes.txt", "bird")
    with pytest.raises(InputError, match=r"'bird' in .*val/classes\.txt"):
        read(tmp_path, "val")


@pytest.mark.parametrize(
    ("text", "number", "ids", "note"),
    [
        ("cat\n\ndog\n", 1, {"cat": 0, "dog": 1}, "were skipped: 1"),
        ("cat\n\ndog\n", 2, {"cat": 0, "dog": 2}, "kept their number: 1"),
        ("cat\n\nbird\n\ndog\n", 2, {"cat": 0, "bird": 1, "dog": 2}, "were skipped: 2"),
        ("\n cat \ndog\t\n\n", 1, {"cat": 0, "dog": 1}, ""),
        ("dog\ndog \n", 1, {"dog": 0}, "of the same name: 1"),
    ],
)
def test_no_class_is_blank_or_padded(tmp_path, text, number, ids, note):
    write(tmp_path / "classes.txt", text)
    add(tmp_path, "images/a.png", f"{number} {ROW}")
    assert read(tmp_path) == {"a.png": [("dog", BOX)]}
    assert Folder(tmp_path).find("train").coco.category_ids == ids
    assert note in summary(tmp_path)


def test_boxes_of_a_class_without_a_name_are_refused(tmp_path):
    write(tmp_path / "classes.txt", "cat\n\ndog")
    add(tmp_path, "images/a.png", f"1 {ROW}\n2 {ROW}")
    with pytest.raises(InputError, match=r"class 1 has no name .* is blank"):
        read(tmp_path)


def test_a_converted_copy_does_not_replace_labelmes_files(tmp_path):
    draw(tmp_path, OBJECTS)
    write_labelme(tmp_path, OBJECTS)
    write(tmp_path / "converted/classes.txt", "cat")
    write(tmp_path / "converted/é.txt", f"0 {ROW}")
    assert read(tmp_path) == OBJECTS


@pytest.mark.parametrize(
    ("settings", "columns"),
    [
        ("", "0.45 0.45 2 0.55 0.55 2"),
        ("", "0.45 0.45 1"),
        ("", "7"),
        ("kpt_shape: [2, 2]", "0.45 0.45 0.55 0.55"),
        ("kpt_shape: [2, 3]", "0.45 0.45 0.9 0.55 0.55 0.8"),
    ],
)
def test_keypoints_and_track_ids_are_no_polygon(yolo, settings, columns):
    write(yolo / "data.yaml", f"train: images\nnames: [cat]\n{settings}")
    write(yolo / "labels/a.txt", f"0 {ROW} {columns}")
    assert read(yolo) == {"a.png": [("cat", BOX)]}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 25 20 10 10", "line 1: .* as fractions"),
        ("\n0 0,5 0,5 0,1 0,1", "line 2: "),
        ("0 0.5 0.5 0.1 nan", "line 1: "),
        (f"2 {ROW}", "class 2 has no name"),
        (f"0 {ROW} 0.9", "has a confidence"),
        (f"0 {ROW} 0.91 1", "has a confidence"),
        (f"0 {ROW} 0.91 12", "has a confidence"),
        (f"0 {ROW} 0.45 0.45 0.55 0.55", "could be a polygon, or a box with keypoints"),
    ],
)
def test_a_broken_or_doubtful_row_is_named(yolo, line, message):
    write(yolo / "labels/a.txt", line)
    with pytest.raises(InputError, match=f"a.txt.*{message}"):
        read(yolo)


@given(st.lists(st.sampled_from(["0", "1", ".5", "-1", "1e-1", "inf", "a", "\n"]), max_size=9))
def test_any_row_gives_a_box_in_the_image_or_a_message(tmp_path_factory, words):
    root = tmp_path_factory.getbasetemp() / "any_yolo"
    write(root / "classes.txt", "a\nb")
    add(root, "a.png", " ".join(words))
    try:
        boxes = [box for _, box in read(root)["a.png"]]
    except InputError as error:
        boxes, message = [], str(error)
        assert "a.txt, line" in message
    assert all(0 <= x < x + w <= 50 and 0 <= y < y + h <= 40 for x, y, w, h in boxes)
