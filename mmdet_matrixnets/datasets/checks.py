"""What is checked and told about a split before a run starts."""

import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ..errors import InputError, printable
from .images import SUFFIXES, UNSUPPORTED_SUFFIXES, count_pages, measure_image
from .notes import Notes
from .outlines import numbers
from .split import Split

_LABEL_SUFFIXES = (".json", ".xml", ".csv", ".tsv", ".txt", ".yaml", ".yml", ".names")


def check_images(split: Split) -> None:
    """Refuse an image that is missing, truncated, past the limits, or not of the labelled size."""
    folder = split.image_folder
    for image in split.coco.images:
        path = os.path.join(folder, image["file_name"])
        check_labelled_size(path, measure_image(path), image, split.source)


def check_labelled_size(path: str, size: tuple[int, int], entry: Mapping, source: object) -> None:
    """Refuse an image whose upright (width, height) is not that of its entry."""
    labelled = entry["width"], entry["height"]
    if size != labelled:
        remedy = "Use the images that were labelled, or export the labels again."
        if size == labelled[::-1]:
            remedy = (
                "If the tool ignored the image's EXIF rotation, remove that tag; if the boxes were "
                "drawn on the upright image, swap the width and the height."
            )
        raise InputError(
            f"{path} is {size[0]} x {size[1]} when upright, but {source} says {labelled[0]} x "
            f"{labelled[1]}, so its boxes would be misplaced. {remedy}"
        )


def check_objects(split: Split) -> None:
    """Refuse a split with nothing to learn or score, and CVAT's masks, which it flags as crowds."""
    annotations = split.coco.annotations
    crowds = [entry for entry in annotations if entry["iscrowd"]]
    from_cvat = [e for e in crowds if "attributes" in e and isinstance(e.get("segmentation"), dict)]
    if from_cvat:
        raise InputError(
            f"{split.source}: {len(from_cvat)} masks, such as {_name(split, from_cvat[0])}, have "
            '"iscrowd": 1, as CVAT writes for every painted mask. Crowds are neither learnt nor '
            'scored. Change it to "iscrowd": 0; for a true crowd, remove its "attributes".'
        )
    if len(crowds) == len(annotations):
        raise InputError(
            f"{split.source} has no annotations, or only ones flagged iscrowd, which are ignored"
            f'{split.describe_notes()}. Single objects need "iscrowd": 0.'
        )


def check_masks(split: Split) -> None:
    """Refuse a split in which some object has no usable mask."""
    sizes = {image["id"]: [image["height"], image["width"]] for image in split.coco.images}
    for entry in split.coco.annotations:
        mask = entry.get("segmentation")
        if not mask:
            raise InputError(
                f'{split.source}: {_name(split, entry)} has no "segmentation" with an area. Give '
                "every object a mask, or use a config for boxes alone."
            )
        if not _is_mask(mask, sizes[entry["image_id"]]):
            raise InputError(
                f"{split.source}: the mask of {_name(split, entry)} is neither polygons of finite "
                "x and y, nor run lengths of the image's size. Export it again."
            )


def _is_mask(mask: Any, size: list[int]) -> bool:
    if isinstance(mask, list):
        return all(len(polygon) % 2 == 0 and numbers(polygon) for polygon in mask)
    if not isinstance(mask, dict) or mask.get("size") != size:
        return False
    counts = mask.get("counts")
    return isinstance(counts, str) or sum(numbers(counts)) == size[0] * size[1]


def summarize(splits: Mapping[str, Split]) -> list[str]:
    """Return lines that say what each split holds, and what was left out of it and why.

    Every image and label file of the folder is either used by these splits, or counted.
    """
    lines = []
    paths = {name: split.image_paths() for name, split in splits.items()}
    for name, split in splits.items():
        notes = _cautions(name, split, paths[name])
        if name != "train" and "train" in splits:
            notes["images are in the training split too, which flatters AP"] = len(
                set(paths[name]).intersection(paths["train"])
            )
        lines += _contents(name, split)
        lines += [f"  {line}" for line in (*split.coco.notes.lines(), *notes.lines())]
    if splits and (left := _left_over(splits, set().union(*paths.values())).lines()):
        lines += [f"Not part of {' or '.join(splits)}:", *(f"  {line}" for line in left)]
    return list(map(printable, lines))


def _contents(name: str, split: Split) -> list[str]:
    coco = split.coco
    objects = [entry for entry in coco.annotations if not entry["iscrowd"]]
    labelled = {entry["image_id"] for entry in objects}
    counts = Counter(entry["category_id"] for entry in objects)
    classes = [f"{label} {counts[id_]:,}" for label, id_ in coco.category_ids.items()]
    return [
        f"{name}: {len(coco.images):,} images ({len(coco.images) - len(labelled):,} without "
        f"objects) and {len(objects):,} boxes, from {split.source}",
        f"  {len(classes)} classes: {', '.join(classes[:20])}{', ...' * (len(classes) > 20)}",
    ]


def _cautions(name: str, split: Split, paths: list[str]) -> Notes:
    """Count what was read as it is, but may not be what the user expects."""
    notes, annotations = Notes(), split.coco.annotations
    notes["crowds and other marked regions are ignored"] = sum(
        entry["iscrowd"] for entry in annotations
    )
    if name == "train":
        notes["boxes under a pixel wide or high, or flagged ignore, are not learnt"] = sum(
            min(entry["bbox"][2:]) < 1 or bool(entry.get("ignore")) for entry in annotations
        )
    first: dict[str, str] = {}
    for label in split.coco.category_ids:
        if first.setdefault(label.casefold(), label) != label:
            notes.add("classes differ from another by letter case alone", repr(label))
    for path in paths:
        if path.lower().endswith((".tif", ".tiff")) and count_pages(path) > 1:
            notes.add("TIFF files have later pages, which are not used", split.tree.name(path))
    return notes


def _left_over(splits: Mapping[str, Split], images: set[str]) -> Notes:
    """Count the folder's images and label files that no split has used or counted."""
    notes, tree = Notes(), next(iter(splits.values())).tree
    known = images.union(*(split.accounted for split in splits.values()))
    for file in tree.files:
        if file not in known and (kind := _kind(file.lower())):
            owner = tree.split_of(file)
            is_others = owner is not None and owner not in splits
            notes.add(f"files in the folders of {owner}" if is_others else kind, tree.name(file))
    for file in tree.outputs:
        if file not in known and _kind(file.lower()):
            notes.add("files that matrixnets wrote", tree.name(file))
    return notes


def _kind(file: str) -> str | None:
    if file.endswith(UNSUPPORTED_SUFFIXES):
        return "images in a format that cannot be read; save them as JPEG or PNG"
    if file.endswith(SUFFIXES):
        return "images that the labels do not name"
    if file.endswith("/predictions.json"):
        return "files of predictions, which are not labels"
    return (
        "other text files, which were not read as labels"
        if file.endswith(_LABEL_SUFFIXES)
        else None
    )


def _name(split: Split, entry: dict) -> str:
    image = next(image for image in split.coco.images if image["id"] == entry["image_id"])
    which = f"annotation {entry['id']!r}" if "id" in entry else f"the box {entry['bbox']}"
    return f"{which} of {image['file_name']}"
