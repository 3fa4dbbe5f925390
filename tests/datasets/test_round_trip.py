"""One random data set, written in every format and layout, is read back the same."""

import random
from pathlib import Path

import pytest
from label_writers import (
    coco,
    draw,
    objects_of,
    paint,
    write,
    write_csv,
    write_labelme,
    write_voc,
    write_yolo,
)
from pycocotools.coco import COCO

from mmdet_matrixnets.datasets.checks import summarize
from mmdet_matrixnets.datasets.folder import Folder

NAMES = ["no", "010", "red, box", "R&D", "梁"]


def random_objects(rng, split):
    """Each box keeps to a cell of a grid, so that a mask can hold them all."""

    def box(cell):
        x, y = rng.randrange(6), rng.randrange(6)
        size = rng.randint(2, 10 - x), rng.randint(2, 10 - y)
        return [cell % 5 * 10 + x, cell // 5 * 10 + y, *size]

    stems = rng.sample(["a b", "é", "v1.2", "0007", "x_y", "100%", "図"], 4)
    counts = [rng.randint(1, 6) for _ in stems[1:]] + [0]
    return {
        f"{stem}{len(split)}{rng.choice(['.png', '.jpg', '.JPG', '.bmp'])}": [
            (rng.choice(NAMES), box(cell)) for cell in rng.sample(range(20), count)
        ]
        for stem, count in zip(stems, counts, strict=True)
    }


def as_coco(path, objects):
    write(path, coco(objects, NAMES))


def as_yolo(folder, objects):
    write_yolo(folder, objects, NAMES)


def as_polygons(folder, objects):
    write_yolo(folder, objects, NAMES, polygon=True)


def as_embedded(folder, objects):
    write_labelme(folder, objects, "polygon", embedded=True)


def as_voc_masks(folder, objects):
    for file, each in objects.items():
        name = Path(file).with_suffix(".png")
        paint(folder / "SegmentationObject" / name, [(n, b) for n, (_, b) in enumerate(each, 1)])
        paint(folder / "SegmentationClass" / name, [(NAMES.index(c) + 1, b) for c, b in each])


def as_class_folders(folder, objects):
    for file, each in objects.items():
        for label in NAMES:
            boxes = [(n, box) for n, (name, box) in enumerate(each, 1) if name == label]
            paint((folder / label / file).with_suffix(".png"), boxes)


def as_instance_files(folder, objects):
    for file, each in objects.items():
        for number, (name, box) in enumerate(each):
            paint(folder / Path(file).stem / name / f"{number}.png", [(255, box)])
        if not each:
            paint(folder / Path(file).stem / NAMES[0] / "0.png", [])


LIST = "\n".join(NAMES)
YAML = f"train: images/train\nval: images/val\nnames: {NAMES}"
# The writer, where the labels and the images of a split go, and the files at the root.
SPLIT = {
    "coco": (as_coco, "annotations/instances_{}2017.json", "{}2017", {}),
    "coco, Roboflow": (as_coco, "{}/_annotations.coco.json", "{}", {}),
    "coco, any name": (as_coco, "{}/result.json", "{}/images", {}),
    "yolo": (as_yolo, "labels/{}", "images/{}", {"data.yaml": YAML}),
    "yolo, polygons": (as_polygons, "labels/{}", "images/{}", {"data.yaml": YAML}),
    "yolo, Roboflow": (as_yolo, "{}/labels", "{}/images", {"classes.txt": LIST}),
    "yolo, CVAT": (as_yolo, "obj_{}_data", "obj_{}_data", {"obj.names": LIST}),
    "labelme": (write_labelme, "{}", "{}", {}),
    "labelme, apart": (write_labelme, "labels/{}", "images/{}", {}),
    "labelme, embedded": (as_embedded, "{}", None, {}),
    "voc, Roboflow": (write_voc, "{}", "{}", {}),
    "voc, apart": (write_voc, "annotations/{}", "images/{}", {}),
    "voc, ImageSets": (write_voc, "Annotations", "JPEGImages", {}),
    "csv, Roboflow": (write_csv, "{}/_annotations.csv", "{}", {}),
    "csv, TensorFlow": (write_csv, "{}_labels.csv", "images", {}),
    "masks, ImageSets": (as_voc_masks, ".", "JPEGImages", {"labels.txt": LIST}),
    "masks by class": (as_class_folders, "{}/masks", "{}/images", {}),
    "masks by instance": (as_instance_files, "masks/{}", "images/{}", {}),
}
UNSPLIT = {
    "coco": (as_coco, "result.json", "images", {}),
    "yolo, labelImg": (as_yolo, "labels", "images", {"labels/classes.txt": LIST}),
    "yolo, Darknet": (as_yolo, "labels", "JPEGImages", {"voc.names": LIST}),
    "yolo, beside": (as_polygons, ".", ".", {"classes.txt": LIST}),
    "labelme": (write_labelme, ".", ".", {}),
    "labelme, embedded": (as_embedded, ".", None, {}),
    "voc": (write_voc, "Annotations", "JPEGImages", {}),
    "voc, beside": (write_voc, ".", ".", {}),
    "csv": (write_csv, "labels.csv", "images", {}),
    "masks": (as_class_folders, "masks", "images", {}),
}


def lay_out(root, layout, splits):
    writer, labels, images, files = layout
    for name, text in files.items():
        write(root / name, text)
    for split, objects in splits.items():
        writer(root / labels.format(split), objects)
        if images:
            draw(root / images.format(split), objects)
    return root


def read_back(root, work_dir):
    """Return each split's objects, which a run's own COCO file must hold too."""
    folder = Folder(root)
    splits = {name: folder.require(name) for name in ("train", "val")}
    assert not [line for line in summarize(splits) if "left out" in line or "Not part" in line]
    found = {name: in_order(objects_of(split)) for name, split in splits.items()}
    for name, split in splits.items():
        if split.is_derived:
            file = COCO(split.annotation_file(work_dir, name))
            written = {
                Path(image["file_name"]).name: [
                    (file.cats[entry["category_id"]]["name"], entry["bbox"])
                    for entry in file.loadAnns(file.getAnnIds([id_]))
                ]
                for id_, image in file.imgs.items()
            }
            assert in_order(written) == found[name]
    return found


def in_order(objects):
    return {file: sorted(each) for file, each in objects.items()}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("layout", SPLIT)
def test_split_layouts(tmp_path, layout, seed):
    rng = random.Random(seed)
    splits = {split: random_objects(rng, split) for split in ("train", "val")}
    root = lay_out(tmp_path / "data", SPLIT[layout], splits)
    for split, objects in splits.items() if "ImageSets" in layout else ():
        write(root / f"ImageSets/Main/{split}.txt", "\n".join(Path(f).stem for f in objects))
    assert read_back(root, tmp_path / "run") == {s: in_order(o) for s, o in splits.items()}


@pytest.mark.parametrize("seed", range(3))
def test_unsplit_layouts_hold_out_the_same_images(tmp_path, seed):
    objects = random_objects(random.Random(seed), "all")
    found = {
        name: read_back(lay_out(tmp_path / name, layout, {"": objects}), tmp_path / "run")
        for name, layout in UNSPLIT.items()
    }
    train, val = found["coco"].values()
    assert (len(train), len(val), train | val) == (3, 1, in_order(objects))
    assert found == dict.fromkeys(UNSPLIT, found["coco"])
