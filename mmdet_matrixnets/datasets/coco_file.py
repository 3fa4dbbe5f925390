"""The one reader of COCO annotations. Other formats are turned into these."""

import math
import re
import reprlib
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from ..compat.collector import without_collection
from ..errors import InputError
from .notes import Notes
from .outlines import mask_area, mask_box, numbers, rectangle
from .text_files import read_json

# Rounding puts boxes a little outside their image, in COCO too, whose figures must not move.
_OVERHANG = 0.5
# No usual threshold keeps a detection with less than this score.
_LOW_SCORE = 0.25
NOT_LABELS = (
    "these are unthresholded predictions, not labels. To train on detections, write them with "
    "`matrixnets predict --format coco`."
)


@dataclass
class CocoFile:
    """The checked entries of an annotation file, with the file's own image and category ids.

    Every annotation has a finite ``bbox`` that covers part of its image and no more, an ``area``
    and an ``iscrowd`` of 0 or 1. None repeats another. Category names are unique and not
    blank, and file names use forward slashes.

    Attributes:
        notes: For each thing that was mended or left out, how often.
        parents: The names of categories that were left out because they only group others.
    """

    images: list[dict]
    categories: list[dict]
    annotations: list[dict]
    notes: Notes = field(default_factory=Notes)
    parents: tuple[str, ...] = ()

    @property
    def category_ids(self) -> dict[str, Any]:
        """Each category's id by its name, in the file's order."""
        return {category["name"]: category["id"] for category in self.categories}

    def most_boxes(self, *keys: str) -> int:
        """Return the largest number of annotations that agree in the given fields."""
        return max(Counter(map(itemgetter(*keys), self.annotations)).values(), default=0)


@without_collection()
def read_coco(
    path: str | Path, measure: Callable[[str], tuple[int, int]] | None = None
) -> CocoFile:
    """Read a COCO file. An unlabelled one, such as test-dev's, has no annotations.

    Args:
        measure: Gives the (width, height) of a ``file_name`` whose entry lacks them.

    Raises:
        InputError: If the file is missing or holds raw predictions, or an entry is broken or
            ambiguous.
    """
    return parse_coco(read_json(path), path, measure)


def parse_coco(
    content: Any,
    source: str | Path,
    measure: Callable[[str], tuple[int, int]] | None = None,
    notes: Notes | None = None,
) -> CocoFile:
    """Check and mend, in place, the content of a COCO file; see :func:`read_coco`.

    Args:
        notes: A tally to continue.
    """
    notes = Notes() if notes is None else notes
    try:
        if not isinstance(content, dict) or not content.get("images"):
            raise InputError('this is not a COCO file: it lists no "images"')
        if is_unthresholded(content):
            raise InputError(NOT_LABELS)
        images = _entries(content, "images", ("id", "file_name"))
        categories = _entries(content, "categories", ("id", "name"))
        annotations = _entries(content, "annotations", ("image_id", "category_id"))
        for index, image in enumerate(images):
            _mend_image(image, index, measure)
        _check_ids(annotations, "annotations")
        _turn_boxes(annotations, notes)
        known = _by_id(images, "images"), _categories_by_id(categories, notes)
        kept = [e for i, e in enumerate(annotations) if _mend_annotation(e, i, *known, notes)]
        classes, parents = _classes(categories, {entry["category_id"] for entry in annotations})
    except InputError as error:
        raise InputError(f"{source}: {error}") from None
    if parents:
        notes["unused categories that group others or lack a name of their own were left out"] = (
            len(parents)
        )
    return CocoFile(images, classes, _without_repeats(kept, known[0], notes), notes, parents)


def is_unthresholded(content: Any) -> bool:
    """Whether all annotations of a COCO file have a score, and a tenth or more a low one."""
    entries = content.get("annotations") if isinstance(content, dict) else None
    if not entries or not isinstance(entries, list):
        return False
    if not all(isinstance(entry, dict) and "score" in entry for entry in entries):
        return False
    # Some converters give every true box a score of 0.
    low = sum(0 < score < _LOW_SCORE for score in numbers([entry["score"] for entry in entries]))
    return 10 * low >= len(entries)


def class_name(name: object) -> str:
    """Return a name without the differences that no one can see: spacing and Unicode form."""
    return re.sub(r"[^\S\n]+", " ", unicodedata.normalize("NFC", str(name))).strip()


def covered_area(entry: dict) -> float:
    """Return the area of an annotation's mask, or that of its box if it has none."""
    box_area = entry["bbox"][2] * entry["bbox"][3]
    return min(mask_area(entry.get("segmentation")), box_area) or box_area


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


def _check_ids(entries: list[dict], section: str) -> None:
    ids = [entry.get("id") for entry in entries]
    if set(map(type, ids)) == {int} and len(set(ids)) == len(ids):
        return
    first: dict[str, int] = {}
    for index, id_ in enumerate(ids):
        if id_ is not None and first.setdefault(_text(id_), index) != index:
            raise InputError(
                f"{section}[{index}] repeats the id {id_!r}. Give each entry an id of its own; "
                "files that are merged need new ones."
            )


def _by_id(entries: list[dict], section: str) -> dict[Any, dict]:
    """Return each entry under its id, and under that id's text."""
    _check_ids(entries, section)
    return {key: entry for entry in entries for key in (entry["id"], _text(entry["id"]))}


def _categories_by_id(categories: list[dict], notes: Notes) -> dict[Any, dict]:
    """Tidy the names. Ids whose names differ only by spacing lead to the first of them."""
    found = _by_id(categories, "categories")
    first: dict[str, tuple[str, dict]] = {}
    for category in categories:
        written = str(category["name"])
        category["name"] = class_name(written)
        earlier, twin = first.setdefault(category["name"], (written, category))
        if written != earlier:
            found[category["id"]] = found[_text(category["id"])] = twin
            notes.add("classes that differ from another by spacing were merged", repr(written))
    return found


def _turn_boxes(annotations: list[dict], notes: Notes) -> None:
    """Apply CVAT's rotation. If any box is turned, every box gets its rectangle as a mask."""
    boxes = [
        (entry, box, sum(numbers([entry["attributes"]["rotation"]])) % 360)
        for entry in annotations
        if isinstance(entry.get("attributes"), dict) and "rotation" in entry["attributes"]
        if not entry.get("segmentation")
        if len(box := numbers(entry.get("bbox"))) == 4 and min(box[2:]) > 0
    ]
    if turned := sum(degrees != 0 for _, _, degrees in boxes):
        notes["rotated boxes became a mask and the box around it"] = turned
        for entry, box, degrees in boxes:
            entry.update(segmentation=[rectangle(box, degrees)], bbox=None if degrees else box)
            entry["attributes"]["rotation"] = 0.0


def _mend_image(image: dict, index: int, measure: Callable[[str], tuple[int, int]] | None) -> None:
    image["file_name"] = str(image["file_name"]).replace("\\", "/")
    stated = [image.get("width"), image.get("height")]
    size = numbers(list(measure(image["file_name"])) if measure and not all(stated) else stated)
    if not size or min(size) < 1:
        raise InputError(f"images[{index}] needs a positive width and height")
    image["width"], image["height"] = map(int, size)


def _mend_annotation(entry: dict, index: int, images: dict, categories: dict, notes: Notes) -> bool:
    """Return whether the annotation is to be kept."""
    image = images.get(entry["image_id"]) or images.get(_text(entry["image_id"]))
    category = categories.get(entry["category_id"]) or categories.get(_text(entry["category_id"]))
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
    box = numbers(entry.get("bbox") or mask_box(entry.get("segmentation")))
    if len(box) != 4 or box[2] < 0 or box[3] < 0:
        raise InputError(
            f"annotations[{index}], of {image['file_name']}, has bbox "
            f"{reprlib.repr(entry.get('bbox'))}. Make it four finite numbers, [x, y, width, "
            "height], with no negative side, or remove it."
        )
    entry["bbox"] = box
    # Tools that draw boxes leave the area out, or write 0.
    area = entry.get("area")
    area = sum(numbers([area])) if type(area) is not float else area
    entry["area"] = area if 0 < area < math.inf else covered_area(entry)
    if (crowd := entry.get("iscrowd")) is not None and type(crowd) is not int:
        crowd = any(numbers([crowd]))
    entry["iscrowd"] = 1 if crowd else 0
    return _clip(entry, image, notes)


def _clip(entry: dict, image: dict, notes: Notes) -> bool:
    """Return whether any of the box is left."""
    x, y, width, height = entry["bbox"]
    right, bottom = x + width, y + height
    if not width or not height:
        notes.add("boxes without area were left out", f"in {image['file_name']}")
        return False
    if right <= 0 or bottom <= 0 or x >= image["width"] or y >= image["height"]:
        notes.add("boxes outside their image were left out", f"in {image['file_name']}")
        return False
    if max(-x, -y, right - image["width"], bottom - image["height"]) > _OVERHANG:
        notes.add("boxes that overhang their image were clipped", f"in {image['file_name']}")
        x, y = max(x, 0.0), max(y, 0.0)
        width, height = min(right, image["width"]) - x, min(bottom, image["height"]) - y
        entry.update(bbox=[x, y, width, height], area=min(entry["area"], width * height))
    return True


def _without_repeats(annotations: list[dict], images: dict, notes: Notes) -> list[dict]:
    """Keep the first of annotations that agree in image, class, box, mask and crowd flag."""
    keys = (hash((e["image_id"], e["category_id"], *e["bbox"])) for e in annotations)
    # Sorted hashes find the few suspects in a fraction of the memory that a set takes.
    hashes = np.fromiter(keys, np.int64, len(annotations))
    ordered = np.sort(hashes)
    suspects = np.isin(hashes, ordered[1:][ordered[1:] == ordered[:-1]])
    fields = ("image_id", "category_id", "bbox", "iscrowd")
    first: dict[str, int] = {}
    repeats = set()
    for index in np.flatnonzero(suspects).tolist():
        entry = annotations[index]
        key = repr((itemgetter(*fields)(entry), entry.get("segmentation") or None))
        if first.setdefault(key, index) != index:
            repeats.add(index)
            name = images[entry["image_id"]]["file_name"]
            notes.add("boxes that repeat another were left out", f"in {name}")
    return [e for i, e in enumerate(annotations) if i not in repeats] if repeats else annotations


def _classes(categories: list[dict], used: set) -> tuple[list[dict], tuple[str, ...]]:
    """Drop unused categories that have no name of their own or, as in Roboflow, group others."""
    supers = ((class_name(c.get("supercategory")), c["name"]) for c in categories)
    groups = {group for group, name in supers if group != name}
    by_name: dict[str, dict] = {}
    for category in sorted(categories, key=lambda category: category["id"] not in used):
        name = category["name"]
        if not name and category["id"] in used:
            raise InputError(f"category {category['id']!r} has boxes and a blank name; name it")
        if name in by_name and category["id"] in used:
            raise InputError(
                f"categories {by_name[name]['id']!r} and {category['id']!r} are both named "
                f"{name!r}; rename one, or give their boxes one id"
            )
        # COCO's "person" is a class and its own parent; Roboflow's parent has none.
        is_parent = name in groups and category.get("supercategory") in (None, "", "none")
        if name and name not in by_name and (category["id"] in used or not is_parent):
            by_name[name] = category
    kept = {id(category) for category in by_name.values()}
    return (
        [category for category in categories if id(category) in kept],
        tuple(category["name"] for category in categories if id(category) not in kept),
    )
