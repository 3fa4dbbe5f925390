"""One image's detections in each tool's format."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import cv2
import numpy as np
from pycocotools import mask as mask_utils

from .masks import outlines

if TYPE_CHECKING:
    from .detections import Detections

_COLUMNS = ("class", "x1", "y1", "x2", "y2", "score")
_ROTATED_COLUMNS = ("center_x", "center_y", "length", "width", "angle")
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")


def coco(found: "Detections", image_id: Any) -> list[dict]:
    """Return entries of a result file, unrounded."""
    boxes = found.boxes.astype(float)
    boxes[:, 2:] -= boxes[:, :2]
    rows = zip(found.category_ids, boxes.tolist(), found.scores.tolist(), strict=True)
    entries = [
        {"image_id": image_id, "category_id": category, "bbox": box, "score": score}
        | {"area": box[2] * box[3], "iscrowd": 0}
        for category, box, score in rows
    ]
    for entry, rle in zip(entries, found.run_lengths or (), strict=False):
        entry.update(area=int(mask_utils.area(rle)), segmentation=rle)
    return entries


def rounded(entry: dict) -> dict:
    """Shorten an entry of :func:`coco` to the digits that mean something."""
    box = [round(value, 3) for value in entry["bbox"]]
    return entry | {"bbox": box, "score": round(entry["score"], 6), "area": round(entry["area"], 3)}


def table(found: "Detections") -> list[dict[str, Any]]:
    numbers = [found.boxes.astype(float).round(2), found.scores.astype(float).round(4)[:, None]]
    if found.rotated_boxes is not None:
        numbers.append(found.rotated_boxes.astype(float).round(2))
    rows = zip(found.names, np.hstack(numbers).tolist(), strict=True)
    return [dict(zip(_columns(found), [name, *row], strict=True)) for name, row in rows]


def csv_text(found: "Detections", file_name: str, header: bool) -> str:
    """An image without objects gets a row that holds only its name."""
    columns = _columns(found)
    rows = [[file_name, *row.values()] for row in table(found)]
    rows = rows or [[file_name, *[""] * len(columns)]]
    return spreadsheet_text([["file_name", *columns]] * header + rows)


def spreadsheet_text(rows: Iterable[Sequence]) -> str:
    """Write CSV. Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [f"'{c}" if isinstance(c, str) and re.match(r"'*[=+\-@\t\r]", c) else c for c in row]
        for row in rows
    )
    return text.getvalue()


def yolo(found: "Detections") -> str:
    if found.run_lengths is not None:
        return _yolo_rows(found, map(_joined, _polygons(found)))
    start, end = found.boxes[:, :2], found.boxes[:, 2:]
    return _yolo_rows(found, np.stack([(start + end) / 2, end - start], 1))


def yolo_obb(found: "Detections") -> str:
    rows = [] if found.rotated_boxes is None else found.rotated_boxes.tolist()
    corners = (cv2.boxPoints((row[:2], row[2:4], row[4])) for row in rows)
    # The format has no place for a corner outside the image.
    return _yolo_rows(found, (each.clip(0, found.origin.shape[::-1]) for each in corners))


def voc(found: "Detections", file_name: str) -> str:
    """Corners are whole pixels counted from 0, since most tools read no fractions."""

    def add(parent: ElementTree.Element, tag: str, content: Any) -> None:
        element = ElementTree.SubElement(parent, tag)
        if isinstance(content, dict):
            for key, value in content.items():
                add(element, key, value)
        else:
            element.text = _NOT_IN_XML.sub("\ufffd", str(content))

    root, (height, width) = ElementTree.Element("annotation"), found.origin.shape
    add(root, "folder", "JPEGImages")
    add(root, "filename", file_name)
    add(root, "size", {"width": width, "height": height, "depth": 3})
    starts = found.boxes[:, :2].round().clip(max=(width - 1, height - 1))
    corners = np.hstack([starts, np.maximum(found.boxes[:, 2:].round(), starts + 1)]).astype(int)
    for name, box in zip(found.names, corners.tolist(), strict=True):
        sides = dict(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
        flags = {"pose": "Unspecified", "truncated": 0, "difficult": 0}
        add(root, "object", {"name": name, **flags, "bndbox": sides})
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"


def labelme(found: "Detections", file_name: str) -> dict:
    """The parts of one mask share a ``group_id``."""
    is_box = found.run_lengths is None
    objects: Iterable = found.boxes.reshape(-1, 1, 2, 2) if is_box else _polygons(found)
    shapes = [
        {
            "label": name,
            "points": points.astype(float).round(2).tolist(),
            "group_id": number if len(parts) > 1 else None,
            "shape_type": "rectangle" if is_box else "polygon",
            "flags": {},
        }
        for number, (name, parts) in enumerate(zip(found.names, objects, strict=True))
        for points in parts
    ]
    height, width = found.origin.shape
    image = {"imagePath": file_name, "imageData": None, "imageHeight": height, "imageWidth": width}
    return {"version": "5.0.0", "flags": {}, "shapes": shapes, **image}


def _columns(found: "Detections") -> tuple[str, ...]:
    return _COLUMNS + (() if found.run_lengths is None else _ROTATED_COLUMNS)


def _polygons(found: "Detections") -> Iterator[list[np.ndarray]]:
    """Yield each mask's outlines. An empty mask has its box as one."""
    for rle, box in zip(found.run_lengths or (), found.boxes, strict=True):
        yield outlines(rle) or [box[[0, 1, 2, 1, 2, 3, 0, 3]].reshape(4, 2)]


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    """YOLO has one polygon an object, so further parts hang on it by bridges of no width."""
    first, *others = parts
    return np.vstack([first, *(np.vstack([first[0], part, part[0]]) for part in others)])


def _yolo_rows(found: "Detections", objects: Iterable[np.ndarray]) -> str:
    """Write each object's label and (N, 2) pairs of x and y, as fractions of the image."""
    size = found.origin.shape[::-1]
    return "".join(
        " ".join([str(label), *(f"{value:.7f}" for value in (pairs / size).flat)]) + "\n"
        for label, pairs in zip(found.labels.tolist(), objects, strict=True)
    )
