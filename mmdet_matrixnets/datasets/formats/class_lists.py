"""The text files that list a data set's classes, one on each line."""

from collections.abc import Iterable
from pathlib import Path

from ..coco_file import class_name
from ..text_files import read_lines
from ..tree import Tree

_FILES = ("labelmap.txt", "class_names.txt", "labels.txt", "classes.txt")


def find_class_list(tree: Tree) -> Path | None:
    """Return the list in the root of a folder of VOC's XML, of masks, or with a CSV file."""
    return next(filter(None, (tree.locate(tree.root / name) for name in _FILES)), None)


def read_class_list(path: Path | None) -> list[str]:
    """Return the names in order. A blank line between two names keeps its place."""
    if path and path.name.lower() == "labelmap.txt":
        return list(read_label_map(path))
    names = [class_name(line) for line in read_lines(path)] if path else []
    filled = [index for index, name in enumerate(names) if name]
    return names[filled[0] : filled[-1] + 1] if filled else []


def skips_blank_lines(names: list[str], numbers: Iterable[float]) -> bool:
    """Whether a list's blank lines are mere spacing, and not classes without a name.

    Args:
        numbers: The classes that the labels use, from 0. They are read only if a line is blank.
    """
    blank = {number for number, name in enumerate(names) if not name}
    used = set(numbers) if blank else set()
    is_double_spaced = blank == set(range(1, len(names), 2))
    fits = bool(used) and max(used) < len(names) - len(blank)
    return fits and (is_double_spaced or bool(used & blank))


def read_label_map(path: Path) -> dict[str, str]:
    """Return the "R,G,B" of each name in CVAT's labelmap.txt, whose lines are `name:R,G,B::`."""
    rows = (f"{line}:".split(":") for line in read_lines(path) if line and line[0] != "#")
    return {
        "_background_" if name == "background" else class_name(name): colour
        for name, colour, *_ in rows
    }
