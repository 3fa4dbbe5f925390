"""Each tool's files, written without the package from one mapping of objects.

Objects are {image's path: [(class, [x, y, width, height]), ...]}.
"""

import base64
import csv
import io
import json
import unicodedata
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
from PIL import Image

from mmdet_matrixnets.datasets.checks import check_images, summarize
from mmdet_matrixnets.datasets.folder import Folder

SIZE = (50, 40)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    path.write_bytes(text.encode())
    return path


def draw(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", SIZE).save(folder / name)


def paint(path, boxes):
    """Write a mask from pairs of a value, or a colour, and a box."""
    pixels = np.zeros((*SIZE[::-1], *np.shape(boxes[0][0] if boxes else 0)), np.uint8)
    for value, (x, y, width, height) in boxes:
        pixels[y : y + height, x : x + width] = value
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def embed(image):
    content = io.BytesIO()
    image.save(content, "PNG")
    return base64.b64encode(content.getvalue()).decode()


def corners(box):
    x, y, width, height = box
    return [[x, y], [x + width, y], [x + width, y + height], [x, y + height]]


def coco(objects, classes, prefix="", size=SIZE):
    return {
        "images": [
            {"id": i, "file_name": prefix + name, "width": size[0], "height": size[1]}
            for i, name in enumerate(objects)
        ],
        "categories": [{"id": i, "name": name} for i, name in enumerate(classes)],
        "annotations": [
            {"image_id": i, "category_id": classes.index(name), "bbox": box}
            for i, each in enumerate(objects.values())
            for name, box in each
        ],
    }


def yolo_line(label, box, size=SIZE, polygon=False):
    x, y, width, height = box
    points = corners(box) if polygon else [[x + width / 2, y + height / 2], [width, height]]
    return " ".join([str(label), *(f"{value:.6f}" for value in (np.array(points) / size).ravel())])


def write_yolo(folder, objects, classes, polygon=False):
    for file, each in objects.items():
        lines = [yolo_line(classes.index(name), box, polygon=polygon) + "\n" for name, box in each]
        write((folder / file).with_suffix(".txt"), "".join(lines))


def shape(label, box, kind="rectangle", **fields):
    points = corners(box) if kind == "polygon" else corners(box)[::2]
    return {"label": label, "shape_type": kind, "points": points, "group_id": None, **fields}


def write_labelme(folder, objects, kind="rectangle", embedded=False):
    for file, each in objects.items():
        content = {
            "shapes": [shape(name, box, kind) for name, box in each],
            "imagePath": Path(file).name,
            "imageData": embed(Image.new("RGB", SIZE)) if embedded else None,
        }
        write((folder / file).with_suffix(".json"), content)


def voc_object(name, box, extra=""):
    x, y, width, height = box
    sides = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + width}</xmax><ymax>{y + height}</ymax>"
    return f"<object><name>{escape(name)}</name>{extra}<bndbox>{sides}</bndbox></object>\n"


def voc(file, items):
    size = f"<size><width>{SIZE[0]}</width><height>{SIZE[1]}</height></size>"
    return f"<annotation>\n<filename>{escape(file)}</filename>{size}\n{''.join(items)}</annotation>"


def write_voc(folder, objects):
    for file, each in objects.items():
        items = [voc_object(*item) for item in each]
        write((folder / file).with_suffix(".xml"), voc(Path(file).name, items))


def write_csv(path, objects, delimiter=","):
    rows = [["filename", "class", "xmin", "ymin", "xmax", "ymax"]]
    for file, each in objects.items():
        rows += [[file, name, x, y, x + w, y + h] for name, (x, y, w, h) in each] or [[file]]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\n").writerows(rows)
    write(path, text.getvalue())


def objects_of(split, key=lambda path: path.name):
    """Return what was read, by each image's name, after checking that the images are there."""
    check_images(split)
    names = {id_: name for name, id_ in split.coco.category_ids.items()}
    found = {
        unicodedata.normalize("NFC", key(Path(image["file_name"]))): [
            (names[entry["category_id"]], entry["bbox"])
            for entry in split.coco.annotations
            if entry["image_id"] == image["id"]
        ]
        for image in split.coco.images
    }
    assert len(found) == len(split.coco.images)
    return found


def read(root, split="train"):
    return objects_of(Folder(root).find(split))


def summary(root):
    folder = Folder(root)
    return "\n".join(summarize({s: folder.find(s) for s in ("train", "val") if folder.find(s)}))
