"""The one reader of COCO annotations. Other formats are turned into these."""

import contextlib
import gc
import json
import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as mask_utils

from ..errors import InputError

# Rounding puts boxes a little outside their image, in COCO too, whose figures must not move.
_OVERHANG = 0.5


@dataclass
class CocoFile:
    """The checked entries of an annotation file, with the file's own image and category ids.

    Every annotation has a finite ``bbox`` that covers part of its image and no more, an ``area``
    and an ``iscrowd`` of 0 or 1. Category names are unique, and file names use forward slashes.

    Attributes:
        notes: For each thing that was mended or left out, how often.
        parents: The names of categories that were left out because they only group others.
    """

    images: list[dict]
    categories: list[dict]
    annotations: list[dict]
    notes: Counter[str] = field(default_factory=Counter)
    parents: tuple[str, ...] = ()

    @property
    def category_ids(self) -> dict[str, Any]:
        """Each category's id by its name, in the file's order."""
        return {category["name"]: category["id"] for category in self.categories}

    def most_boxes(self, *keys: str) -> int:
        """Return the largest number of annotations that agree in the given fields."""
        return max(Counter(map(itemgetter(*keys), self.annotations)).values(), default=0)


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """Pause the garbage collector, which would search millions of new entries again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def read_json(path: str | Path) -> Any:
    """Read JSON in any Unicode encoding."""
    try:
        return json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. To use your own data, pass --data DIR."
        ) from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}. Export it again.") from error


@without_collection()
def read_coco(
    path: str | Path, measure: Callable[[str], tuple[int, int]] | None = None
) -> CocoFile:
    """Read a COCO file. An unlabelled one, such as test-dev's, has no annotations.

    Args:
        measure: Gives the (width, height) of a ``file_name`` whose entry lacks them.

    Raises:
        InputError: If the file is missing, or an entry is broken or ambiguous.
    """
    return parse_coco(read_json(path), path, measure)


def parse_coco(
    content: Any, source: str | Path, measure: Callable[[str], tuple[int, int]] | None = None
) -> CocoFile:
    """Check and mend, in place, the content of a COCO file; see :func:`read_coco`."""
    try:
        if not isinstance(content, dict) or not content.get("images"):
            raise InputError('this is not a COCO file: it lists no "images"')
        images = _entries(content, "images", ("id", "file_name"))
        categories = _entries(content, "categories", ("id", "name"))
        annotations = _entries(content, "annotations", ("image_id", "category_id"))
        for index, image in enumerate(images):
            _mend_image(image, index, measure)
        _by_id(annotations, "annotations")
        notes: Counter[str] = Counter()
        known = _by_id(images, "images"), _by_id(categories, "categories")
        kept = [e for i, e in enumerate(annotations) if _mend_annotation(e, i, *known, notes)]
        classes, parents = _classes(categories, {entry["category_id"] for entry in annotations})
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    if parents:
        notes["parent categories without boxes were left out"] = len(parents)
    return CocoFile(images, classes, kept, notes, parents)


def numbers(values: Any) -> list[float]:
    """Return a list's values as floats, or nothing if any is not a finite number."""
    try:
        floats = list(map(float, values)) if isinstance(values, list) else []
    except (TypeError, ValueError, OverflowError):
        return []
    return floats if math.isfinite(sum(floats)) else []


def enclose(points: list[float]) -> list[float]:
    """Return the [x, y, width, height] around a flat list of x and y."""
    x, y = min(points[::2]), min(points[1::2])
    return [x, y, max(points[::2]) - x, max(points[1::2]) - y]


def polygon_area(points: list[float]) -> float:
    """Return the area within a flat list of x and y."""
    return cv2.contourArea(np.array(points, np.float32).reshape(-1, 2))


def _entries(content: dict, section: str, keys: tuple[str, ...]) -> list[dict]:
    entries = content.get(section) or []
    if not isinstance(entries, list):
        raise InputError(f'"{section}" must be a list')
    for key in keys:
        for index, entry in enumerate(entries):
            if not isinstance(entry, dict) or not isinstance(entry.get(key), int | str | float):
                raise InputError(f'{section}[{index}] has no "{key}"; add it, or remove the entry')
    return entries


def _text(id_: Any) -> str:
    """Ids are compared by their text, since one file may write 7, 7.0 and "7"."""
    return str(int(id_) if type(id_) is float and id_.is_integer() else id_)


def _by_id(entries: list[dict], section: str) -> dict[str, dict]:
    found: dict[str, dict] = {}
    for index, entry in enumerate(entries):
        if entry.get("id") is not None and found.setdefault(_text(entry["id"]), entry) is not entry:
            raise InputError(
                f"{section}[{index}] repeats the id {entry['id']!r}. Give each entry an id of its "
                "own; files that are merged need new ones."
            )
    return found


def _mend_image(image: dict, index: int, measure: Callable[[str], tuple[int, int]] | None) -> None:
    image["file_name"] = str(image["file_name"]).replace("\\", "/")
    stated = [image.get("width"), image.get("height")]
    size = numbers(list(measure(image["file_name"])) if measure and not all(stated) else stated)
    if not size or min(size) < 1:
        raise InputError(f"images[{index}] needs a positive width and height")
    image["width"], image["height"] = map(int, size)


def _mend_annotation(
    entry: dict, index: int, images: dict, categories: dict, notes: Counter[str]
) -> bool:
    """Return whether the annotation is to be kept."""
    image, category = (
        images.get(_text(entry["image_id"])),
        categories.get(_text(entry["category_id"])),
    )
    if image is None or category is None:
        key = "image_id" if image is None else "category_id"
        raise InputError(
            f"annotations[{index}] has {key} {entry[key]!r}, which is not listed. List it, or "
            "remove the annotation."
        )
    entry["image_id"], entry["category_id"] = image["id"], category["id"]
    if (mask := entry.get("segmentation")) and isinstance(mask, list):
        # A polygon of under three points covers nothing, and COCO's rasteriser rejects it.
        polygons = mask if isinstance(mask[0], list) else [mask]
        entry["segmentation"] = [p for p in polygons if isinstance(p, list) and len(p) >= 6]
    box = numbers(entry.get("bbox") or _box_of_mask(entry.get("segmentation")))
    if len(box) != 4 or box[2] < 0 or box[3] < 0:
        raise InputError(
            f"annotations[{index}], of {image['file_name']}, has bbox {entry.get('bbox')!r}. Make "
            "it four finite numbers, [x, y, width, height], with no negative side, or remove it."
        )
    x, y, width, height = entry["bbox"] = box
    right, bottom = x + width, y + height
    # Tools that draw boxes leave the area out, or write 0.
    area = entry.get("area")
    area = sum(numbers([area])) if type(area) is not float else area
    entry["area"] = area if 0 < area < math.inf else width * height
    if (crowd := entry.get("iscrowd")) is not None and type(crowd) is not int:
        crowd = any(numbers([crowd]))
    entry["iscrowd"] = 1 if crowd else 0
    if not width or not height:
        notes["boxes without area were left out"] += 1
        return False
    if right <= 0 or bottom <= 0 or x >= image["width"] or y >= image["height"]:
        notes["boxes outside their image were left out"] += 1
        return False
    if max(-x, -y, right - image["width"], bottom - image["height"]) > _OVERHANG:
        notes["boxes that overhang their image were clipped"] += 1
        x, y = max(x, 0.0), max(y, 0.0)
        width, height = min(right, image["width"]) - x, min(bottom, image["height"]) - y
        entry.update(bbox=[x, y, width, height], area=min(entry["area"], width * height))
    return True


def _box_of_mask(mask: Any) -> list[float]:
    if isinstance(mask, list):
        points = numbers([value for polygon in mask for value in polygon])
        return enclose(points) if points else []
    try:
        packed = (
            mask if isinstance(mask["counts"], str) else mask_utils.frPyObjects(mask, *mask["size"])
        )
        return mask_utils.toBbox(packed).tolist()
    except (TypeError, KeyError, ValueError, OverflowError):
        return []


def _classes(categories: list[dict], used: set) -> tuple[list[dict], tuple[str, ...]]:
    """Drop unused categories that repeat a name or, as Roboflow's first does, group the others."""
    for category in categories:
        category["name"] = unicodedata.normalize("NFC", str(category["name"]))
    groups = {
        str(c.get("supercategory")) for c in categories if c.get("supercategory") != c["name"]
    }
    by_name: dict[str, dict] = {}
    for category in sorted(categories, key=lambda category: category["id"] not in used):
        name = category["name"]
        if name in by_name and category["id"] in used:
            raise InputError(
                f"categories {by_name[name]['id']!r} and {category['id']!r} are both named "
                f"{name!r}; rename one, or give their boxes one id"
            )
        # COCO's "person" is a class and its own parent; Roboflow's parent has none.
        is_parent = name in groups and category.get("supercategory") in (None, "", "none")
        if name not in by_name and (category["id"] in used or not is_parent):
            by_name[name] = category
    kept = {id(category) for category in by_name.values()}
    return (
        [category for category in categories if id(category) in kept],
        tuple(category["name"] for category in categories if id(category) not in kept),
    )
