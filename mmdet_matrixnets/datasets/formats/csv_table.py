"""Read a table with a box on each row: that of ``predict``, of TensorFlow or of Roboflow."""

import csv
import io
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from ...errors import InputError
from ..layout import SPLIT_NAMES, SPLIT_OF, fold
from ..outlines import numbers
from ..split import Split
from ..text_files import read_ascii, read_text
from .class_lists import find_class_list, read_class_list
from .coco import only
from .image_paths import find_images, usual_places
from .reader import Collector, Reader

# The names of each column without case, spaces and underscores, the most certain first.
_COLUMNS = {
    "file": ("filename", "file", "imagename", "imagepath", "image", "path"),
    "class": ("class", "classname", "label", "category", "name"),
    "x1": ("x1", "xmin"),
    "y1": ("y1", "ymin"),
    "x2": ("x2", "xmax"),
    "y2": ("y2", "ymax"),
    "width": ("width",),
    "height": ("height",),
}
_CORNERS = ("x1", "y1", "x2", "y2")
_HEADER_WITHIN = 4096
_GUARDED = re.compile(r"'+[=+\-@\t\r]")
type Row = dict[str, str]


class CsvTable(Reader):
    """One table for all images, or one for each split that its folder or its name gives."""

    @cached_property
    def sources(self) -> list[Path]:
        return list(filter(_has_header, self.tree.below(self.folder, (".csv", ".tsv"))))

    def read(self, split: str) -> Split | None:
        splits = {path: self._split_of(path) for path in self.sources}
        unnamed = None if "train" in splits.values() else "train"
        files = [path for path in splits if (splits[path] or unnamed) == split]
        path = only(files, f"could both be the {split} split; keep one")
        return self._read(path, split) if path else None

    def _split_of(self, path: Path) -> str | None:
        words = map(SPLIT_OF.get, re.split(r"[\W_]+", fold(path.stem)))
        return self.tree.split_of(path) or next(filter(None, words), None)

    def _read(self, path: Path, split: str) -> Split:
        rows = dict(_rows(path))
        if not rows:
            raise InputError(f"{path} has no rows below its header")
        boxes = dict(_boxes(path, rows))
        sizes = _image_sizes(rows, boxes)
        places = [
            place
            for name in SPLIT_NAMES[split]
            for place in usual_places(self.tree, self.folder, name, path)
        ]
        if self.tree.split_of(path):
            places.insert(0, path.parent)
        found = find_images(self.tree, list(sizes), list(dict.fromkeys(places)), split)
        if found.missing:
            raise InputError(f"{path}: {found.missing}")
        out = Collector(self.tree, found.place)
        found.note_changes(list(sizes), out.notes)
        images = {
            stated: out.add_image(found.place / name, sizes[stated], name)
            for stated, name in zip(sizes, found.names, strict=True)
        }
        for line, box in boxes.items():
            out.add_object(images[rows[line]["file"]], rows[line]["class"], box)
        class_list = find_class_list(self.tree)
        out.use(path)
        out.use(class_list)
        return out.finish(path, out.number_classes(read_class_list(class_list)))


def _has_header(path: Path) -> bool:
    return bool(_header(read_ascii(path, _HEADER_WITHIN).decode("ascii", "ignore")))


def _header(text: str) -> tuple[int, str, dict[str, int]] | None:
    """Return the header's line, its delimiter and each column's place. A title may come first."""
    for number, line in enumerate(io.StringIO(text[:_HEADER_WITHIN], newline=""), 1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter))
            words = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
            columns = {
                key: words.index(present[0])
                for key, names in _COLUMNS.items()
                if (present := [name for name in names if name in words])
            }
            if columns.keys() >= {"file", "class", *_CORNERS}:
                return number, delimiter, columns
    return None


def _rows(path: Path) -> Iterator[tuple[int, Row]]:
    """Yield the line and the cells of each row that is neither empty nor the header again."""
    text = read_text(path)
    if not (found := _header(text)):
        return
    start, delimiter, columns = found
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        header = next((cells for cells in reader if reader.line_num >= start), [])
        for cells in reader:
            row = dict.fromkeys(_COLUMNS, "")
            row |= {key: _plain(cells[at]) for key, at in columns.items() if at < len(cells)}
            if cells == header or not any(row.values()):
                continue
            if not row["file"] or any(map(str.strip, cells[len(header) :])):
                cause = "has more cells than the header" if row["file"] else "lacks a file name"
                raise InputError(f"{path}, line {reader.line_num}: the row {cause}. Correct it.")
            yield reader.line_num, row | {"file": row["file"].replace("\\", "/")}
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}. Check its quotes.") from None


def _plain(cell: str) -> str:
    """Take off the apostrophe that keeps a spreadsheet from running a name as a formula."""
    cell = cell.strip()
    return cell[1:] if _GUARDED.match(cell) else cell


def _boxes(path: Path, rows: dict[int, Row]) -> Iterator[tuple[int, list[float]]]:
    """Yield the line and the [x, y, width, height] of each row that has an object."""
    corners = {line: [row[key] for key in _CORNERS] for line, row in rows.items()}
    _check_decimal_marks(path, corners)
    largest = None
    for line, cells in corners.items():
        if not rows[line]["class"] and not any(cells):
            continue
        values = numbers([cell.replace(",", ".") for cell in cells])
        if not values or not rows[line]["class"] or values[2] < values[0] or values[3] < values[1]:
            raise InputError(
                f"{path}, line {line}: a box needs a class and the four numbers x1, y1, x2 and "
                f"y2, with x1 <= x2 and y1 <= y2; it has {rows[line]['class']!r} and {cells}"
            )
        x1, y1, x2, y2 = values
        largest = max(largest or 0, x2, y2)
        yield line, [x1, y1, round(x2 - x1, 6), round(y2 - y1, 6)]
    if largest is not None and largest <= 1:
        raise InputError(f"{path} gives its boxes as fractions of the image; give them in pixels")


def _image_sizes(rows: dict[int, Row], boxes: dict[int, list[float]]) -> dict[str, list[float]]:
    """Return the size that the table states for each file, if any. It may state the boxes'."""
    stated = {line: numbers([row["width"], row["height"]]) for line, row in rows.items()}
    of_boxes = all(
        abs(side - own) <= 1
        for line, box in boxes.items()
        for side, own in zip(stated[line], box[2:], strict=False)
    )
    return {row["file"]: [] if of_boxes else stated[line] for line, row in rows.items()}


def _check_decimal_marks(path: Path, corners: dict[int, list[str]]) -> None:
    """Allow a decimal comma where it cannot be a mark of thousands."""
    cells = [(line, cell) for line, row in corners.items() for cell in row]
    commas = [(line, cell) for line, cell in cells if "," in cell]
    may_be_thousands = all(re.fullmatch(r"[1-9]\d?,\d{3}", cell) for _, cell in commas)
    if commas and (may_be_thousands or any("." in cell for _, cell in cells)):
        line, cell = commas[0]
        raise InputError(
            f"{path}, line {line}: the comma in {cell!r} could mark decimals or thousands. Save "
            "the numbers with a decimal point, and no mark for thousands."
        )
