"""Read what labelme saves: a JSON file of shapes for each image."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from .coco_file import enclose, numbers, parse_coco, polygon_area, read_json
from .images import list_files, list_images, measure_image
from .split import Split

_POINTS = {"rectangle": 2, "circle": 2, "mask": 2, "polygon": 3, "oriented_rectangle": 4}


def is_labelme(path: Path) -> bool:
    """Whether a JSON file is labelme's, which lists its shapes before the embedded image."""
    with path.open("rb") as file:
        return bool(re.search(rb'"shapes"\s*:\s*\[', file.read(4096).replace(b"\0", b"")))


def read_labelme(folder: Path) -> Split | None:
    """Return the shapes in and below a folder, or None if it has none.

    Classes are numbered from 1 in the order of their names. Shapes with one label and ``group_id``
    are one object.
    """
    files = list(filter(is_labelme, list_files(folder, (".json",))))
    if not files:
        return None
    images, annotations, notes = [], [], Counter[str]()
    present = list_images(folder)
    by_stem = {path.with_suffix(""): path for path in present}
    for id_, file in enumerate(files, 1):
        content = read_json(file)
        try:
            path = file.parent / str(content.get("imagePath")).replace("\\", "/")
            if path.stem != file.stem or not path.is_file():
                # Users rename or move an image together with its file.
                path = by_stem.get(file.with_suffix(""), path)
            size = content.get("imageWidth"), content.get("imageHeight")
            annotations += [
                {"image_id": id_, **o} for o in _objects(content["shapes"], file, notes)
            ]
        except (AttributeError, KeyError, TypeError):
            raise InputError(f"{file} is not as labelme writes it; save it there again") from None
        name = os.path.relpath(path, folder)
        images.append({"id": id_, "file_name": name, "width": size[0], "height": size[1]})
    named = {image["file_name"] for image in images}
    notes["images without a labelme file were left out"] = sum(
        os.path.relpath(path, folder) not in named for path in present
    )
    ids = {name: id_ for id_, name in enumerate(sorted({e["label"] for e in annotations}), 1)}
    for entry in annotations:
        entry["category_id"] = ids[entry.pop("label")]
    categories = [{"id": id_, "name": name} for name, id_ in ids.items()]
    content = {"images": images, "annotations": annotations, "categories": categories}
    coco = parse_coco(content, folder, lambda name: measure_image(folder / name))
    coco.notes += notes
    return Split(folder, coco, [folder], is_derived=True)


def _objects(shapes: list[dict], file: Path, notes: Counter[str]) -> list[dict]:
    groups: dict[Any, list[tuple[list[float], bool]]] = {}
    for index, shape in enumerate(shapes):
        kind = shape.get("shape_type") or "polygon"
        if kind in ("point", "points", "line", "linestrip"):
            notes["points and lines, which have no area, were left out"] += 1
            continue
        if kind not in _POINTS or shape["label"] in (None, ""):
            raise InputError(
                f"{file}: shapes[{index}] needs a label and one of labelme's shape types"
            )
        points = numbers([value for point in shape["points"] for value in point])
        if len(points) < 2 * _POINTS[kind] or len(points) % 2:
            raise InputError(
                f"{file}: shapes[{index}] needs at least {_POINTS[kind]} finite points for a "
                f"{kind}. Draw it again."
            )
        if kind == "circle":
            center, radius = np.array(points[:2]), np.hypot(*np.subtract(points[2:4], points[:2]))
            angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
            points = (
                (center + radius * np.stack([np.cos(angles), np.sin(angles)], 1)).ravel().tolist()
            )
        group = ("alone", index) if shape.get("group_id") is None else shape["group_id"]
        is_outline = kind not in ("rectangle", "mask")
        groups.setdefault((str(shape["label"]), group), []).append((points, is_outline))
    objects = []
    for (label, _), parts in groups.items():
        outlines = [points for points, is_outline in parts if is_outline]
        box = enclose([value for points, _ in parts for value in points])
        area = sum(map(polygon_area, outlines))
        objects.append({"label": label, "bbox": box, "segmentation": outlines, "area": area})
    return objects
