"""What a YOLO folder says about itself: its classes, and the paths of its splits."""

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from ...errors import InputError
from ..coco_file import class_name
from ..images import SUFFIXES
from ..layout import SPLIT_NAMES, SPLIT_OF, fold
from ..outlines import numbers
from ..text_files import read_ascii, read_lines, read_yaml
from ..tree import Tree
from .class_lists import read_class_list, skips_blank_lines
from .coco import only


@dataclass
class Description:
    """The content of a data.yaml, or what a list of classes and the folders around it imply.

    Attributes:
        names: Each class's name by its number. Some may be blank.
        paths: The folders or list files of each split, as they are written.
        prefix: The folder from which those paths lead.
        keypoint_columns: How many columns of a row hold keypoints, if that is stated.
        files: The files that were read for this.
        skipped_lines: How many blank lines of a list of classes were given no number.
    """

    source: Path
    names: dict[int, str]
    paths: dict[str, list[str]]
    prefix: str = ""
    keypoint_columns: int | None = None
    files: list[Path] = field(default_factory=list)
    skipped_lines: int = 0


def find_description(tree: Tree) -> Path | None:
    """Return the file that names the classes: a YAML file, or else the topmost list."""
    if found := tree.locate(tree.root / "data.yaml"):
        return found
    candidates = tree.within(tree.root, (".yaml", ".yml"))
    described = [p for p in candidates if b"names" in read_ascii(p).lower() and "names" in _keys(p)]
    if described:
        return only(described, "both describe the data; keep one")
    lists = class_lists(tree)
    rivals = [
        p for p in lists if (p.parent, _rank(tree, p)) == (lists[0].parent, _rank(tree, lists[0]))
    ]
    return only(rivals, "could both list the classes; keep one")


def class_lists(tree: Tree) -> list[Path]:
    """Return the lists of classes, with the root's and train's first. labelImg leaves many."""
    return sorted(tree.below(tree.root, ("/classes.txt", ".names")), key=partial(_rank, tree))


def _rank(tree: Tree, path: Path) -> tuple[bool, ...]:
    is_of_other_split = tree.split_of(path) not in (None, "train")
    name = path.name.lower()
    return path.parent != tree.root, is_of_other_split, name != "classes.txt", name != "obj.names"


def is_yaml(source: Path) -> bool:
    """Whether a description is a YAML file, and not a list of classes."""
    return source.suffix.lower() in (".yaml", ".yml")


def describe(tree: Tree, source: Path) -> Description:
    """Read the file that :func:`find_description` gave."""
    if not is_yaml(source):
        return _describe_folders(tree, source)
    settings = _keys(source)
    paths = {
        split: _texts(entry, split, source)
        for split, names in SPLIT_NAMES.items()
        if (entry := next(filter(None, map(settings.get, names)), "~")) not in ("null", "~")
    }
    if not paths:
        raise InputError(f"{source} needs `train`, the path of the training images")
    prefix = _texts(settings.get("path") or "", "path", source)[0]
    columns = None
    if "kpt_shape" in settings:
        if len(shape := numbers(settings["kpt_shape"])) != 2 or min(shape) < 1:
            raise InputError(f"{source}: `kpt_shape` must be two numbers, such as [17, 3]")
        columns = math.prod(map(int, shape))
    return Description(source, _names(settings, source), paths, prefix, columns, [source])


def locate(tree: Tree, bases: list[Path], prefix: str, name: str) -> tuple[Path, bool] | None:
    """Return what a path names, and whether that is only a guess.

    A path means what it says, from any of the bases. If it does not exist, as with one of another
    machine or Roboflow's `../train/images`, the longest ending of it that does exist is taken.
    """
    name = name.replace("\\", "/")
    whole = PurePosixPath(prefix.replace("\\", "/"), name)
    for base in bases:
        if found := tree.locate(base / whole):
            return Path(os.path.normpath(found)), False
    parts = [part for part in whole.parts if part not in ("/", "..")]
    starts = list(range(len(parts) or 1))
    if fold(name).strip("./").endswith("/images"):
        starts.pop()  # That word alone is too little: every split's folder may end in it.
    endings = (base.joinpath(*parts[start:]) for start in starts for base in bases)
    found = next(filter(None, map(tree.locate, endings)), None)
    return (found, True) if found else None


def _keys(path: Path) -> dict[str, Any]:
    settings = read_yaml(path)
    return {key.lower(): value for key, value in settings.items()} if type(settings) is dict else {}


def _texts(value: Any, key: str, source: Path) -> list[str]:
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) for each in values):
        raise InputError(f"{source}: `{key}` must be a path, or a list of paths")
    return [each.strip() for each in values]


def _names(settings: dict, source: Path) -> dict[int, str]:
    names = settings.get("names")
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if not isinstance(names, dict) or not all(
        key.isdecimal() and isinstance(name, str) for key, name in names.items()
    ):
        raise InputError(f"{source} needs `names`: a list of classes, or one for each number")
    return dict(sorted((int(key), class_name(name)) for key, name in names.items()))


def _describe_folders(tree: Tree, source: Path) -> Description:
    """Take the splits from the names of folders, or else from Darknet's list files."""
    names = read_class_list(source)
    skipped = names.count("") if skips_blank_lines(names, _class_numbers(tree)) else 0
    if skipped:
        names = list(filter(None, names))
    if source.parent != tree.root:
        others = (name for path in class_lists(tree) for name in read_class_list(path))
        names += dict.fromkeys(name for name in others if name and name not in names)
    paths = _named(tree, ("obj_{}_data", "images/{}", "JPEGImages/{}", "{}"))
    files = [source]
    if not paths:
        settings = tree.within(tree.root, (".data",))[:1]
        paths = _darknet_lists(settings[0]) if settings else _named(tree, ("{}.txt",))
        files += settings
        if "train" not in paths or all(each == paths["train"] for each in paths.values()):
            images = tree.locate(tree.root / "images")
            paths = {"train": [images.name if images else "."]}
    return Description(source, dict(enumerate(names)), paths, files=files, skipped_lines=skipped)


def _class_numbers(tree: Tree) -> Iterator[float]:
    for file in filter(is_label_file, tree.below(tree.root, (".txt",))):
        for row in map(str.split, read_lines(file)):
            yield from numbers(row[:1]) if len(row) > 4 else ()


def _named(tree: Tree, forms: tuple[str, ...]) -> dict[str, list[str]]:
    found = {}
    for split, names in SPLIT_NAMES.items():
        paths = (tree.locate(tree.root / form.format(name)) for name in names for form in forms)
        usable = (p for p in paths if p and (p.is_dir() or _lists_images(p)))
        if path := next(usable, None):
            found[split] = [tree.name(path)]
    return found


def _lists_images(path: Path) -> bool:
    """Tell a list of paths from VOC's bare names, and from the labels of an image `train.png`."""
    first = read_ascii(path, 4096).decode("ascii", "ignore").strip().splitlines()[:1]
    return "".join(first).strip(' \t"').lower().endswith(SUFFIXES)


def _darknet_lists(path: Path) -> dict[str, list[str]]:
    pairs = (map(str.strip, line.partition("=")) for line in read_lines(path))
    return {SPLIT_OF[fold(key)]: [value] for key, _, value in pairs if fold(key) in SPLIT_OF}


def is_label_file(path: Path) -> bool:
    """Whether a text file is empty or begins with numbers, unlike a list or a note."""
    words = read_ascii(path, 200).decode("ascii", "ignore").split()[:2]
    return not words or bool(numbers(words))
