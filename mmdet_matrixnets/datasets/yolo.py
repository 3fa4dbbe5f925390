"""Read YOLO's format: a text file per image, with a box or a polygon on each line."""

import itertools
import os
from collections import Counter
from pathlib import Path, PurePosixPath

import numpy as np
import yaml

from ..errors import InputError
from .coco_file import enclose, numbers, parse_coco, polygon_area
from .images import list_files, list_images, measure_image
from .split import SPLIT_NAMES, Split

_NAME_LISTS = ("classes.txt", "obj.names")


def find_description(root: Path) -> Path | None:
    """Return the file that names the classes of a YOLO folder, if it is one."""
    if (root / "data.yaml").is_file():
        return root / "data.yaml"
    others = sorted(path for path in root.glob("[!.]*.y*ml") if "names" in _describe(path))
    if len(others) > 1:
        raise InputError(f"{others[0]} and {others[1]} both describe the data; keep one")
    lists = [root / name for name in _NAME_LISTS if (root / name).is_file()]
    # Other formats come with a list of classes too, but with no text files beside their images.
    if not others and lists and set(list_files(root, (".txt",))) <= set(lists):
        return None
    return next(iter(others + lists), None)


def read_yolo(description: Path, split: str) -> Split | None:
    """Return the "train", "val" or "test" split, or None if the folder has none."""
    root, settings = description.parent.absolute(), _describe(description)
    train, entry = (
        next(filter(None, map(settings.get, SPLIT_NAMES[name])), None) for name in ("train", split)
    )
    if split == "train" and not any(map(settings.get, itertools.chain(*SPLIT_NAMES.values()))):
        raise InputError(f"{description} needs `train`, the path of the training images")
    # A description that validates on the training images has no validation split.
    if not entry or entry in ("null", "~") or (split != "train" and entry == train):
        return None
    names = _class_names(settings, description)
    paths = []
    for part in map(str, entry if isinstance(entry, list) else [entry]):
        found = _locate(root, str(settings.get("path") or ""), part)
        # Roboflow lists all three splits, whichever of them it exports.
        if found is None and part not in ("../valid/images", "../test/images"):
            raise InputError(
                f"{description}: {split} names {part}, which does not exist. Correct it, or "
                "remove it."
            )
        paths += _images_of(found, root) if found else []
    if not paths:
        return None
    images, annotations, notes = [], [], Counter[str]()
    for id_, path in enumerate(paths, 1):
        width, height = measure_image(path)
        name = os.path.relpath(path, root)
        images.append({"id": id_, "file_name": name, "width": width, "height": height})
        if (labels := _label_file(path)).is_file():
            entries = _read_labels(labels, (width, height), names, "kpt_shape" in settings)
            annotations += [{"image_id": id_, **entry} for entry in entries]
        else:
            notes["images without a label file were taken as background"] += 1
    categories = [{"id": id_, "name": name} for id_, name in names.items()]
    content = {"images": images, "annotations": annotations, "categories": categories}
    coco = parse_coco(content, description)
    coco.notes += notes
    return Split(description, coco, [root], is_derived=True)


def _read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as that") from None


def _describe(path: Path) -> dict:
    if path.name in _NAME_LISTS:
        names = [line.strip() for line in _read_text(path).strip().splitlines()]
        folders = {
            name: form.format(name)
            for name in itertools.chain(*SPLIT_NAMES.values())
            for form in ("{}", "images/{}", "obj_{}_data")
            if (path.parent / form.format(name)).is_dir()
        }
        whole = "images" if (path.parent / "images").is_dir() else "."
        return {"names": names, **(folders or {"train": whole})}
    try:
        # The base loader keeps a class named "no" or "010" as it is written.
        settings = yaml.load(path.read_bytes(), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    return settings if isinstance(settings, dict) else {}


def _class_names(settings: dict, description: Path) -> dict[int, str]:
    names = settings.get("names")
    if isinstance(names, list):
        return dict(enumerate(map(str, names)))
    if not isinstance(names, dict) or not all(key.isdecimal() for key in names):
        raise InputError(f"{description} needs `names`: a list of classes, or one for each number")
    return dict(sorted((int(key), str(name)) for key, name in names.items()))


def _locate(root: Path, prefix: str, name: str) -> Path | None:
    """Find a path of another machine, or Roboflow's `../train/images`, by its longest ending."""
    whole = PurePosixPath(prefix.replace("\\", "/"), name.replace("\\", "/"))
    parts = [part for part in whole.parts if part not in ("/", "..")]
    endings = [root.joinpath(*parts[i:]) for i in range(len(parts) or 1)]
    if name.replace("\\", "/").strip("./").endswith("/images"):
        endings.pop()  # That word alone is too little: every split's folder may end in it.
    return next(filter(Path.exists, [*endings, root / whole]), None)


def _images_of(source: Path, root: Path) -> list[Path]:
    if source.is_file():
        lines = filter(None, map(str.strip, _read_text(source).splitlines()))
        return [_locate(root, "", line) or source.parent / line for line in lines]
    paths = list_images(source)
    expected = set(map(_label_file, paths))
    for labels in list_files(_label_file(source / "_").parent, (".txt",)):
        if labels not in expected and labels.name != "classes.txt" and labels.parent != root:
            raise InputError(f"{labels} has no image in {source}. Add it, or remove the labels.")
    return paths


def _label_file(image: Path) -> Path:
    """The last folder named `images` becomes `labels`, if that exists."""
    head, found, tail = str(image).rpartition("/images/")
    mirrored = found and os.path.isdir(f"{head}/labels")
    return Path(f"{head}/labels/{tail}" if mirrored else image).with_suffix(".txt")


def _read_labels(
    path: Path, size: tuple[int, int], names: dict[int, str], has_keypoints: bool
) -> list[dict]:
    entries = []
    for number, line in enumerate(_read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        label, *values = numbers(line.split()[: 5 if has_keypoints else None]) or [-1]
        if (
            len(values) < 4
            or len(values) % 2
            or max(map(abs, values)) > 2
            or (len(values) == 4 and min(values[2:]) < 0)
        ):
            raise InputError(
                f"{path}, line {number}: {line[:60]!r} must be a class number and then either "
                "centre x, centre y, width and height, or a polygon's x and y, as fractions of the "
                "image, separated by spaces"
            )
        if label not in names:
            raise InputError(
                f"{path}, line {number}: class {label:g} has no name. Add it to `names`."
            )
        # Six decimals of a fraction carry no more than this, so whole pixels stay whole.
        points = (np.reshape(values, (-1, 2)) * size).ravel()
        entry: dict = {"category_id": int(label)}
        if len(values) == 4:
            entry["bbox"] = np.append(points[:2] - points[2:] / 2, points[2:]).round(2).tolist()
        else:
            polygon = points.round(2).tolist()
            entry |= {
                "bbox": enclose(polygon),
                "segmentation": [polygon],
                "area": polygon_area(polygon),
            }
        entries.append(entry)
    return entries
