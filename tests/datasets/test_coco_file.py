import contextlib
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from label_writers import write

from mmdet_matrixnets.datasets.coco_dataset import CocoFileDataset
from mmdet_matrixnets.datasets.coco_file import parse_coco, read_coco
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
    "no annotation id": lambda content: content["annotations"][0].pop("id"),
    "float id": update("annotations", category_id=7.0),
    "named parent": lambda content: content.update(
        categories=[{"id": 0, "name": "all", "supercategory": "none"}]
        + [category | {"supercategory": "all"} for category in content["categories"]]
    ),
    "flat box": lambda content: content["annotations"].append(
        {"image_id": 2, "category_id": 3, "bbox": [4, 4, 9, 0]}
    ),
    "empty polygons": update("annotations", segmentation=[[], [1, 2, 3, 4]]),
    "padded name": update("categories", name=" pipe\t"),
    "unused blank name": lambda content: content["categories"].append({"id": 9, "name": " "}),
    "repeated box": lambda content: content["annotations"].append(
        content["annotations"][0] | {"id": 3}
    ),
    "confident scores": lambda content: [e.update(score=0.9) for e in content["annotations"]],
    "no rotation": update("annotations", attributes={"rotation": 0.0}),
    "backslash": update("images", file_name="sub\\a.png"),
}


@pytest.mark.parametrize("change", HARMLESS.values(), ids=HARMLESS)
def test_files_as_tools_save_them_give_the_same_boxes(tmp_path, change):
    content = clean()
    change(content)
    path = write(tmp_path / "train.json", content)
    dataset = CocoFileDataset(
        ann_file=str(path), data_prefix={"img": ""}, metainfo={"classes": ("pipe", "梁")}
    )
    assert dataset.metainfo["category_ids"] == (3, 7)
    assert read_coco(path).category_ids == {"pipe": 3, "梁": 7}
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
        (update("annotations", id=2), r"annotations\[1\] repeats the id 2"),
        (update("images", width=0), r"images\[0\] needs a positive width"),
        (update("categories", name="梁"), "both named '梁'"),
        (update("annotations", category_id=9), r"annotations\[0\] has category_id 9"),
        (update("annotations", bbox=[0, 0, float("nan"), 1]), r"\[0\], of sub/a.png, has bbox"),
        (update("annotations", bbox=[9, 9, -3, 1]), r"annotations\[0\].* has bbox"),
        (update("annotations", bbox=None), r"annotations\[0\].* has bbox None"),
        (update("categories", name=" "), "category 3 has boxes and a blank name"),
        (lambda content: [e.update(score=0.06) for e in content["annotations"]], "unthresholded"),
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
        left_out = sum(n for note, n in coco.notes.items() if re.match("boxes .* left out", note))
        assert len(coco.annotations) + left_out == 2
        assert all(len(entry["bbox"]) == 4 and entry["area"] >= 0 for entry in coco.annotations)


@given(st.tuples(*[st.integers(-60, 60)] * 2, *[st.integers(0, 120)] * 2))
def test_a_box_becomes_the_pixels_that_it_covers(box):
    content = clean()
    content["annotations"] = [{"image_id": 1, "category_id": 3, "bbox": list(box)}]
    x, y, width, height = box
    columns = [i for i in range(50) if x <= i < x + width]
    rows = [i for i in range(40) if y <= i < y + height]
    expected = [[columns[0], rows[0], len(columns), len(rows)]] if columns and rows else []
    coco = parse_coco(content, "file")
    assert [entry["bbox"] for entry in coco.annotations] == expected
    assert sum(coco.notes.values()) == (expected != [list(box)])


@pytest.mark.parametrize(
    "mask",
    [
        [[2, 1, 5, 1, 5, 3]],
        [2, 1, 5, 1, 5, 3],
        {"size": [40, 50], "counts": [81, 2, 38, 2, 38, 2, 1837]},
    ],
)
def test_a_missing_box_comes_from_the_mask(mask):
    content = clean()
    content["annotations"][0].update(bbox=[], segmentation=mask)
    assert parse_coco(content, "file").annotations[0]["bbox"] == [2, 1, 3, 2]


@pytest.mark.parametrize(
    ("degrees", "box"),
    [(90, [20, 5, 10, 30]), (180, [10, 15, 30, 10]), (-45, [10.858, 5.858, 28.284, 28.284])],
)
def test_cvats_rotation_turns_a_box_on_its_centre(degrees, box):
    content = clean()
    content["annotations"][0].update(bbox=[10, 15, 30, 10], attributes={"rotation": degrees})
    entry = parse_coco(content, "file").annotations[0]
    assert entry["bbox"] == pytest.approx(box, abs=1e-3)
    # Read again, as a run reads the file that it wrote, the box is not turned twice.
    assert parse_coco(content, "file").annotations[0]["bbox"] == pytest.approx(box, abs=1e-3)


def test_cvats_rotation_is_clockwise():
    content = clean()
    content["annotations"][0].update(bbox=[10, 15, 30, 10], attributes={"rotation": 90})
    (polygon,) = parse_coco(content, "file").annotations[0]["segmentation"]
    assert polygon[:2] == [30, 5]


def test_names_that_differ_by_spacing_are_one_class():
    content = clean()
    content["categories"][1]["name"] = "pipe "
    coco = parse_coco(content, "file")
    assert coco.category_ids == {"pipe": 3}
    assert [entry["category_id"] for entry in coco.annotations] == [3, 3]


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
    assert "pieces" not in coco.category_ids
    assert len(coco.categories) == 13
