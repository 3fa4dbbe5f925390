"""The one reader of COCO annotation files."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import InputError


@dataclass
class CocoFile:
    """The checked entries of an annotation file, with the file's own image and category ids.

    Every annotation has a finite ``bbox``, an ``area`` and an ``iscrowd`` of 0 or 1. Category
    names are unique, and file names use forward slashes.
    """

    images: list[dict]
    categories: list[dict]
    annotations: list[dict]

    @property
    def category_ids(self) -> dict[str, Any]:
        """Each category's id by its name, in the file's order."""
        return {category["name"]: category["id"] for category in self.categories}

    def most_boxes(self, *keys: str) -> int:
        """Return the largest number of annotations that agree in the given fields."""
        groups = Counter(tuple(entry[key] for key in keys) for entry in self.annotations)
        return max(groups.values(), default=0)


def read_coco(path: str | Path) -> CocoFile:
    """Read a COCO file. An unlabelled one, such as test-dev's, has no annotations.

    Raises:
        InputError: If the file is missing, or an entry is broken or ambiguous.
    """
    try:
        content = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise InputError(
            f"{path}: {error.strerror}. To use your own data, pass --data DIR."
        ) from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    try:
        return _parse(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _parse(content: Any) -> CocoFile:
    if not isinstance(content, dict) or not content.get("images"):
        raise InputError('this is not a COCO file: it lists no "images"')
    images = _entries(content, "images", ("id", "file_name", "width", "height"))
    categories = _entries(content, "categories", ("id", "name"))
    annotations = _entries(content, "annotations", ("image_id", "category_id", "bbox"))
    ids = {"image_id": _ids(images, "images"), "category_id": _ids(categories, "categories")}
    for index, image in enumerate(images):
        size = _numbers([image["width"], image["height"]])
        if len(size) != 2 or min(size) < 1:
            raise InputError(f"images[{index}] needs a positive width and height")
        image["width"], image["height"] = map(int, size)
        image["file_name"] = str(image["file_name"]).replace("\\", "/")
    for index, entry in enumerate(annotations):
        for key, known in ids.items():
            if str(entry[key]) not in known:
                raise InputError(
                    f"annotations[{index}] has {key} {entry[key]!r}, which is not listed"
                )
            entry[key] = known[str(entry[key])]
        box = _numbers(entry["bbox"])
        if len(box) != 4 or min(box[2:]) < 0:
            raise InputError(
                f"annotations[{index}] has bbox {entry['bbox']!r}; it must be four finite numbers, "
                "[x, y, width, height], with no negative side"
            )
        entry["bbox"] = box
        # Tools that draw boxes leave the area out, or write 0.
        entry["area"] = sum(_numbers([entry.get("area")])) or box[2] * box[3]
        entry["iscrowd"] = int(any(_numbers([entry.get("iscrowd")])))
        if isinstance(mask := entry.get("segmentation"), list):
            # A polygon of under three points covers nothing, and COCO's rasteriser rejects it.
            entry["segmentation"] = [p for p in mask if isinstance(p, list) and len(p) >= 6]
    return CocoFile(images, _unique_names(categories, annotations), annotations)


def _entries(content: dict, section: str, keys: tuple[str, ...]) -> list[dict]:
    entries = content.get(section) or []
    if not isinstance(entries, list):
        raise InputError(f'"{section}" must be a list')
    for index, entry in enumerate(entries):
        for key in keys:
            if not isinstance(entry, dict) or entry.get(key) is None:
                raise InputError(f'{section}[{index}] has no "{key}"')
    return entries


def _ids(entries: list[dict], section: str) -> dict[str, Any]:
    """Index the ids by their text, since one file may write both 7 and "7"."""
    ids = {}
    for index, entry in enumerate(entries):
        if str(entry["id"]) in ids:
            raise InputError(
                f"{section}[{index}] repeats the id {entry['id']!r}; ids must be unique"
            )
        ids[str(entry["id"])] = entry["id"]
    return ids


def _numbers(values: Any) -> list[float]:
    """Return a list's values as floats, or nothing if any is not a finite number."""
    try:
        numbers = [float(value) for value in values] if isinstance(values, list) else []
    except (TypeError, ValueError):
        return []
    return numbers if all(map(math.isfinite, numbers)) else []


def _unique_names(categories: list[dict], annotations: list[dict]) -> list[dict]:
    """Drop unused categories that repeat a name, as Roboflow's parent category can."""
    used = {entry["category_id"] for entry in annotations}
    by_name: dict[str, dict] = {}
    for category in categories:
        category["name"] = str(category["name"])
        earlier = by_name.setdefault(category["name"], category)
        if earlier is not category and category["id"] in used:
            if earlier["id"] in used:
                raise InputError(
                    f"categories {earlier['id']!r} and {category['id']!r} are both named "
                    f"{category['name']!r}; rename one, or give their boxes one id"
                )
            by_name[category["name"]] = category
    return list(by_name.values())
