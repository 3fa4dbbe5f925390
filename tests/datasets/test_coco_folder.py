import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmdet_matrixnets.datasets import CocoFileDataset
from mmdet_matrixnets.datasets.coco_file import read_coco
from mmdet_matrixnets.datasets.folder import find_split, require_split
from mmdet_matrixnets.errors import InputError


def clean():
    return {
        "images": [
            {"id": 1, "file_name": "sub/a.png", "width": 50, "height": 40},
            {"id": 2, "file_name": "b.png", "width": 50, "height": 40},
        ],
        "categories": [{"id": 3, "name": "pipe"}, {"id": 7, "name": "梁"}],
        "annotations": [
            {
                "id": 1,
                "image_id": 1,
                "category_id": 7,
                "bbox": [1, 2, 30, 4],
                "area": 120,
                "iscrowd": 0,
            },
            {
                "id": 2,
                "image_id": 1,
                "category_id": 3,
                "bbox": [5, 5, 5, 20],
                "area": 100,
                "iscrowd": 0,
            },
        ],
    }


def write(path, content, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, ensure_ascii=False), encoding)
    return path


def update(section, **fields):
    return lambda content: content[section][0].update(fields)


HARMLESS = {
    "nothing": lambda content: None,
    "reordered categories": lambda content: content["categories"].reverse(),
    "unused parent": lambda content: content["categories"].insert(0, {"id": 0, "name": "pipe"}),
    "no area": lambda content: content["annotations"][0].pop("area"),
    "no iscrowd": lambda content: content["annotations"][0].pop("iscrowd"),
    "zero area": update("annotations", area=0),
    "text iscrowd": update("annotations", iscrowd="0"),
    "text id": update("annotations", image_id="1"),
    "text numbers": update("annotations", bbox=["1", "2", "30", "4.0"]),
    "repeated annotation id": update("annotations", id=2),
    "empty polygons": update("annotations", segmentation=[[], [1, 2, 3, 4]]),
    "backslash": update("images", file_name="sub\\a.png"),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("change", HARMLESS.values(), ids=HARMLESS)
def test_files_as_tools_save_them_give_the_same_boxes(tmp_path, change, encoding):
    content = clean()
    change(content)
    path = write(tmp_path / "train.json", content, encoding)
    dataset = CocoFileDataset(
        ann_file=str(path), data_prefix={"img": ""}, metainfo={"classes": ("pipe", "梁")}
    )
    assert dataset.metainfo["category_ids"] == (3, 7)
    first, background = (dataset.get_data_info(index) for index in range(2))
    assert first["img_path"] == "sub/a.png"
    assert first["instances"] == [
        {"bbox": [1, 2, 31, 6], "bbox_label": 1, "ignore_flag": 0},
        {"bbox": [5, 5, 10, 25], "bbox_label": 0, "ignore_flag": 0},
    ]
    assert background["instances"] == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (update("images", id=2), r"images\[1\] repeats the id 2"),
        (update("images", width=0), r"images\[0\] needs a positive width"),
        (update("categories", name="梁"), "both named '梁'"),
        (update("annotations", category_id=9), r"annotations\[0\] has category_id 9"),
        (update("annotations", bbox=[0, 0, float("nan"), 1]), r"annotations\[0\] has bbox"),
        (update("annotations", bbox=[9, 9, -3, 1]), r"annotations\[0\] has bbox"),
        (update("annotations", bbox=None), r'annotations\[0\] has no "bbox"'),
        (lambda content: content.pop("images"), "not a COCO file"),
    ],
)
def test_a_broken_entry_is_named(tmp_path, change, message):
    content = clean()
    change(content)
    with pytest.raises(InputError, match=f"train.json: .*{message}"):
        read_coco(write(tmp_path / "train.json", content))


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("a1.", max_size=3),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.just("id"), inner),
    max_leaves=5,
)


@given(st.sampled_from(list(clean())), st.data(), json_values)
def test_any_value_is_read_or_refused_with_a_message(tmp_path_factory, section, data, value):
    content = clean()
    entry = content[section][0]
    entry[data.draw(st.sampled_from(list(entry)))] = value
    path = write(tmp_path_factory.getbasetemp() / "any.json", content)
    with contextlib.suppress(InputError):
        coco = read_coco(path)
        assert len(coco.annotations) == 2
        assert all(len(entry["bbox"]) == 4 and entry["area"] >= 0 for entry in coco.annotations)


def make_folder(root, annotation_file, image_dir):
    write(root / annotation_file, clean())
    (root / image_dir / "sub").mkdir(parents=True)
    for image in clean()["images"]:
        (root / image_dir / image["file_name"]).touch()


@pytest.mark.parametrize(
    ("split", "annotation_file", "image_dir"),
    [
        ("train", "annotations/train.json", "images"),
        ("train", "annotations/instances_train2017.json", "train2017"),
        ("train", "annotations/instances_train.json", "images/train"),
        ("val", "valid/_annotations.coco.json", "valid"),
        ("test", "annotations/image_info_test-dev2017.json", "test2017"),
    ],
)
def test_folder_layouts(tmp_path, split, annotation_file, image_dir):
    make_folder(tmp_path, annotation_file, image_dir)
    found = find_split(tmp_path, split)
    assert found.annotation_file == tmp_path / annotation_file
    assert found.find_images() == tmp_path / image_dir


def test_what_a_folder_lacks_is_named(tmp_path):
    make_folder(tmp_path, "annotations/train.json", "images")
    (tmp_path / "images/b.png").unlink()
    with pytest.raises(InputError, match=r"1 of its 2 images .*images/b\.png"):
        require_split(tmp_path, "train").find_images()
    with pytest.raises(InputError, match=r"no val split.*annotations/val\.json"):
        require_split(tmp_path, "val")


def test_real_exports_are_read_whole(real_data):
    counts = {
        "cvat_boxes": (100, 273),
        "cvat_masks": (40, 75),
        "label_studio": (136, 427),
        "labelme2coco": (18, 165),
        "roboflow_boxes": (29, 376),
    }
    for name, expected in counts.items():
        coco = read_coco(real_data / "tool_exports" / f"{name}.json")
        assert (len(coco.images), len(coco.annotations)) == expected
