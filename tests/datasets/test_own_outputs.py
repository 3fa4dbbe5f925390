"""The data sets that `predict` writes are read; the package's other output is passed over."""

import json
from pathlib import Path

import numpy as np
import pytest
from label_writers import SIZE, coco, draw, objects_of, read, summary, write, write_labelme

from mmdet_matrixnets.datasets.checks import check_masks
from mmdet_matrixnets.datasets.folder import Folder
from mmdet_matrixnets.errors import InputError
from mmdet_matrixnets.files import LEDGER, OutputFolder
from mmdet_matrixnets.results import label_formats
from mmdet_matrixnets.results.detections import Detections
from mmdet_matrixnets.results.origin import Origin

NAMES = ["=cat", "梁"]
OBJECTS = {
    "a.png": [("梁", [1, 2, 30, 4]), ("=cat", [5, 9, 5, 20])],
    "day 1/a.png": [("=cat", [0, 0, *SIZE])],
    "day 1/night/b.png": [("梁", [9, 9, 9, 9])],
    "empty.png": [],
}
IMAGE_FOLDERS = {
    "yolo": "images",
    "voc": "JPEGImages",
    "labelme": "",
    "coco": "images",
    "csv": "images",
}


def detections(objects, has_masks):
    boxes = np.array([[x, y, x + w, y + h] for _, (x, y, w, h) in objects], int).reshape(-1, 4)
    masks = np.zeros((len(boxes), *SIZE[::-1]), bool)
    for mask, (x1, y1, x2, y2) in zip(masks, boxes, strict=True):
        mask[y1:y2, x1:x2] = True
    labels = np.array([NAMES.index(name) for name, _ in objects], int)
    arrays = (
        boxes.astype(np.float32),
        np.full(len(boxes), 0.9),
        labels,
        masks if has_masks else None,
    )
    return Detections.of_arrays(*arrays, NAMES, [0, 1], Origin(shape=SIZE[::-1]))


def label_files(kind, has_masks):
    found = {file: detections(each, has_masks) for file, each in OBJECTS.items()}
    if kind == "coco":
        entries = [e for i, each in enumerate(found.values()) for e in label_formats.coco(each, i)]
        labels = [{key: value for key, value in e.items() if key != "score"} for e in entries]
        return {"annotations.json": json.dumps(coco(OBJECTS, NAMES) | {"annotations": labels})}
    if kind == "csv":
        rows = (label_formats.csv_text(found[f], f, not i) for i, f in enumerate(found))
        return {"labels.csv": "".join(rows)}
    files = {
        "yolo": {"data.yaml": f"train: images\nnames: {NAMES}", "classes.txt": "\n".join(NAMES)},
        "voc": {"labels.txt": "\n".join(NAMES)},
    }.get(kind, {})
    for file, each in found.items():
        stem = file.removesuffix(".png")
        if kind == "yolo":
            files[f"labels/{stem}.txt"] = label_formats.yolo(each)
        elif kind == "voc":
            files[f"Annotations/{stem}.xml"] = label_formats.voc(each, file)
        else:
            files[f"{stem}.json"] = json.dumps(label_formats.labelme(each, Path(file).name))
    return files


def predict(root, kind=None, has_masks=False, score=0.06):
    """Write what the command does, through the ledger."""
    out, raw = OutputFolder(root), coco(OBJECTS, NAMES)
    raw["annotations"] = [entry | {"score": score} for entry in raw["annotations"]]
    files = {"predictions.json": json.dumps(raw)} | (label_files(kind, has_masks) if kind else {})
    for name, text in files.items():
        out.write_text(name, text, durable=False)
    for folder in ["pictures", *([IMAGE_FOLDERS[kind]] if kind else [])]:
        for name in (Path(folder, file) for file in OBJECTS):
            with out.writing(name, durable=False) as partial:
                draw(root, [".blank.png"])
                (root / ".blank.png").rename(partial)


@pytest.mark.parametrize("has_masks", [False, True])
@pytest.mark.parametrize("kind", IMAGE_FOLDERS)
def test_predicted_labels_are_read_back(tmp_path, kind, has_masks):
    predict(tmp_path, kind, has_masks)
    for _ in ("with the ledger", "and copied without it"):
        split = Folder(tmp_path).whole()
        found = objects_of(split, lambda path: str(path).removeprefix(f"{IMAGE_FOLDERS[kind]}/"))
        assert found == OBJECTS
        if has_masks and kind not in ("voc", "csv"):
            check_masks(split)
        (tmp_path / LEDGER).unlink(missing_ok=True)


@pytest.mark.parametrize("score", [0.06, 0.9])
def test_raw_predictions_are_refused_alone_and_passed_over_beside_labels(tmp_path, score):
    draw(tmp_path, OBJECTS)
    predict(tmp_path, score=score)
    with pytest.raises(InputError, match=r"predictions\.json: .* unthresholded .*--format coco"):
        read(tmp_path)
    write(tmp_path / "mine.json", coco({"a.png": OBJECTS["a.png"]}, NAMES))
    assert read(tmp_path) == {"a.png": OBJECTS["a.png"]}
    assert "files that matrixnets wrote: 4, such as pictures/a.png" in summary(tmp_path)


@pytest.mark.parametrize("out", ["found", "."])
@pytest.mark.parametrize("kind", ["yolo", "voc", "coco", "csv"])
def test_the_users_labels_come_before_predicted_ones(tmp_path, kind, out):
    mine = {"mine.png": [("dog", [1, 1, 5, 5])]}
    draw(tmp_path, mine)
    write_labelme(tmp_path, mine)
    predict(tmp_path / out, kind)
    assert read(tmp_path) == mine


@pytest.mark.parametrize("work_dir", [".", "run"])
def test_a_work_directory_in_the_data_changes_nothing(tmp_path, work_dir):
    write_labelme(tmp_path, OBJECTS, embedded=True)
    Folder(tmp_path).require("val").annotation_file(tmp_path / work_dir, "val")
    assert len(Folder(tmp_path).whole().coco.images) == len(OBJECTS)
    assert "left out" not in summary(tmp_path)
