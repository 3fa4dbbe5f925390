"""What is checked and told about a split before a run starts."""

import os
from collections import Counter
from collections.abc import Mapping
from typing import Any

from ..errors import InputError, printable
from .coco_file import numbers
from .images import measure_image
from .split import Split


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
            f"{split.source} has no annotations, or only ones flagged iscrowd, which are ignored. "
            'Single objects need "iscrowd": 0.'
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
    """Return lines that say what each split holds, and what was left out of it and why."""
    lines, paths = [], []
    for name, split in splits.items():
        coco, notes = split.coco, split.coco.notes.copy()
        labelled = {entry["image_id"] for entry in coco.annotations}
        lines.append(
            f"{name}: {len(coco.images):,} images ({len(coco.images) - len(labelled):,} without "
            f"objects) and {len(coco.annotations):,} boxes, from {split.source}"
        )
        notes["crowd regions are ignored"] = sum(entry["iscrowd"] for entry in coco.annotations)
        if name == "train":
            notes["boxes under a pixel wide or high, or flagged ignore, are not learnt"] = sum(
                min(entry["bbox"][2:]) < 1 or bool(entry.get("ignore"))
                for entry in coco.annotations
            )
        paths.append({os.path.join(split.image_folder, i["file_name"]) for i in coco.images})
        if name != "train" and "train" in splits:
            notes["images are in the training split too, which flatters AP"] = len(
                paths[0] & paths[-1]
            )
        counts = Counter(entry["category_id"] for entry in coco.annotations)
        classes = [f"{name} {counts[id_]:,}" for name, id_ in coco.category_ids.items()]
        shown = ", ".join(classes[:20]) + (", ..." if len(classes) > 20 else "")
        lines.append(f"  {len(classes)} classes: {shown}")
        lines += [f"  {note}: {count:,}" for note, count in notes.items() if count]
    return list(map(printable, lines))


def _name(split: Split, entry: dict) -> str:
    image = next(image for image in split.coco.images if image["id"] == entry["image_id"])
    which = f"annotation {entry['id']!r}" if "id" in entry else f"the box {entry['bbox']}"
    return f"{which} of {image['file_name']}"
