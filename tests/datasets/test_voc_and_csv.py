"""Pascal VOC's XML, and tables with a box on each row."""

import pytest
from label_writers import draw, read, summary, voc, voc_object, write, write_voc

from mmdet_matrixnets.datasets.folder import Folder
from mmdet_matrixnets.errors import InputError

BOX = [10, 15, 30, 10]
CAT = [("cat", BOX)]
HEADER = "file,class,x1,y1,x2,y2\n"


def read_voc(root, *items):
    draw(root, ["a.png"])
    write(root / "a.xml", voc("a.png", items))
    return Folder(root).find("train").coco


def test_a_difficult_object_is_ignored_and_a_part_is_no_object(tmp_path):
    part = voc_object("head", [1, 1, 2, 2]).replace("object>", "part>")
    items = voc_object("man", BOX, part), voc_object("cat", BOX, "<difficult>1</difficult>")
    coco = read_voc(tmp_path, *items)
    assert coco.category_ids == {"cat": 1, "man": 2}
    assert [(e["bbox"], e["iscrowd"]) for e in coco.annotations] == [(BOX, 0), (BOX, 1)]


@pytest.mark.parametrize(
    "extra",
    [
        "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>",
        "<robndbox><cx>25</cx><cy>20</cy><w>30</w><h>10</h><angle>1.5707963</angle></robndbox>",
    ],
)
def test_a_rotated_box(tmp_path, extra):
    (entry,) = read_voc(tmp_path, voc_object("cat", BOX, extra)).annotations
    assert entry["bbox"] == pytest.approx([20, 5, 10, 30])


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (voc_object("cat", [9, 9, -3, 3]), "object 1 needs"),
        (voc_object(" ", BOX), "object 1 needs"),
        ("<object>", "not valid XML"),
    ],
)
def test_a_broken_object_is_named(tmp_path, item, message):
    with pytest.raises(InputError, match=f"a.xml.*{message}"):
        read_voc(tmp_path, item)


def test_image_sets_give_the_splits_and_a_list_the_order_of_classes(tmp_path):
    objects = {f"{name}.png": CAT for name in "abcd"}
    write_voc(tmp_path / "Annotations", objects)
    draw(tmp_path / "JPEGImages", ["a.png", "b.png", "c.png"])
    write(tmp_path / "labels.txt", "__ignore__\n_background_\ndog\ncat")
    for name, text in {"trainval": "a\nb\nd", "val": "b", "test": "c"}.items():
        write(tmp_path / f"ImageSets/Main/{name}.txt", text)
    splits = [list(read(tmp_path, split)) for split in ("train", "val", "test")]
    assert splits == [["a.png"], ["b.png"], ["c.png"]]
    assert Folder(tmp_path).find("train").coco.category_ids == {"dog": 1, "cat": 2}
    assert "left out: 1, such as Annotations/d.xml" in summary(tmp_path)


def test_a_folder_named_after_the_class_train_is_no_split(tmp_path):
    objects = {"train/a.png": CAT, "bus/b.png": CAT}
    write_voc(tmp_path, objects)
    draw(tmp_path, objects)
    assert read(tmp_path) == {"a.png": CAT, "b.png": CAT}


@pytest.mark.parametrize(
    "text",
    [
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,50,40,cat,10,15,40,25",
        "file_name,class,x1,y1,x2,y2,width,height\na.png,cat,10,15,40,25,30,10",
        "My boxes\n\nImage;Label;X min;Y min;X max;Y max\n;;;;;\na.png;cat;10,0;15;40;25\n",
    ],
)
def test_tables_as_tools_and_spreadsheets_save_them(tmp_path, text):
    draw(tmp_path, ["a.png"])
    write(tmp_path / "boxes.csv", text)
    assert read(tmp_path) == {"a.png": CAT}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a.png,cat,10,15,5,25", "line 2: a box needs"),
        ("a.png,,10,15,40,25", "line 2: a box needs"),
        ("a.png,cat,10,5,15,40,25", "more cells than the header"),
        ('a.png,cat,10,15,"1,040",25', "decimals or thousands"),
        ("a.png,cat,0.1,0.1,0.5,0.5", "fractions"),
        ("b.png,cat,10,15,40,25", "cannot be found"),
    ],
)
def test_a_broken_or_doubtful_row_is_named(tmp_path, row, message):
    draw(tmp_path, ["a.png"])
    write(tmp_path / "boxes.csv", HEADER + row)
    with pytest.raises(InputError, match=f"boxes.csv.*{message}"):
        read(tmp_path)
