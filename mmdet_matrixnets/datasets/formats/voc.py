"""Read Pascal VOC's XML, as the original set, labelImg, CVAT and Roboflow write it."""

import math
import re
from functools import cached_property
from pathlib import Path
from xml.etree.ElementTree import Element

from ...errors import InputError
from ..layout import fold
from ..outlines import enclose, numbers, rectangle
from ..split import Split
from ..text_files import read_ascii, read_xml
from .class_lists import find_class_list, read_class_list
from .per_image import NO_IMAGE, FilePerImageReader, pair_images
from .reader import Collector


class Voc(FilePerImageReader):
    """An XML file for each image. Corners are taken as written, as edges between pixels."""

    @cached_property
    def sources(self) -> list[Path]:
        files = list(filter(_is_voc, self.tree.below(self.folder, (".xml",))))
        folder = self.tree.locate(self.folder / "SegmentationObject")
        masks = self.tree.below(folder, (".png",)) if folder else []
        # Masks for every image say all that the boxes do, and are left to their own reader.
        return [] if {fold(f.stem) for f in files} <= {fold(m.stem) for m in masks} else files

    def read(self, split: str) -> Split | None:
        files = self.files_of(split)
        if not files:
            return None
        out = self.start(split, set(self.images.values()), "an XML file")
        # If any split has a turned box, all of them need masks.
        has_turned = any(_degrees(item) for root in self._roots.values() for item in _objects(root))
        for file in files:
            if file in self.images:
                self._add(out, file, has_turned)
            else:
                out.note(NO_IMAGE, file)
        class_list = find_class_list(self.tree)
        out.use(class_list)
        return out.finish(self.folder, out.number_classes(read_class_list(class_list)))

    @cached_property
    def _roots(self) -> dict[Path, Element]:
        return {file: read_xml(file) for file in self.sources}

    @cached_property
    def images(self) -> dict[Path, Path]:
        names = {f: _text(root, "filename").replace("\\", "/") for f, root in self._roots.items()}
        return pair_images(self.tree, names, set())

    def _add(self, out: Collector, file: Path, has_turned: bool) -> None:
        root = self._roots[file]
        image = out.add_image(self.images[file], _numbers(root, "size", "width", "height"))
        out.use(file)
        for number, item in enumerate(_objects(root), 1):
            name, box = _text(item, "name"), _box(item)
            if not name or not box:
                raise InputError(
                    f"{file}: object {number} needs a <name>, and a <bndbox> of four numbers with "
                    "xmin <= xmax and ymin <= ymax. Correct it, or remove it."
                )
            polygon = _polygon(item)
            if has_turned and not polygon:
                polygon = rectangle(box, _degrees(item))
                box = enclose(polygon)
            is_difficult = _text(item, "difficult").lower() in ("1", "1.0", "true", "yes")
            out.add_object(image, name, box, [polygon] if polygon else None, is_difficult)


def _is_voc(path: Path) -> bool:
    return bool(re.search(rb"<annotation[\s>/]", read_ascii(path, 4096), re.IGNORECASE))


def _objects(root: Element) -> list[Element]:
    return root.findall("object")


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _numbers(element: Element, parent: str, *tags: str) -> list[float]:
    return numbers([_text(element, f"{parent}/{tag}") for tag in tags])


def _box(item: Element) -> list[float]:
    """Return an object's [x, y, width, height] before any rotation, or nothing if it has none."""
    if turned := _numbers(item, "robndbox", "cx", "cy", "w", "h"):
        x, y, width, height = turned
        box = [x - width / 2, y - height / 2, width, height]
    elif corners := _numbers(item, "bndbox", "xmin", "ymin", "xmax", "ymax"):
        x1, y1, x2, y2 = corners
        box = [x1, y1, round(x2 - x1, 6), round(y2 - y1, 6)]
    else:
        return []
    return box if min(box[2:]) >= 0 else []


def _degrees(item: Element) -> float:
    """Return the clockwise turn that CVAT writes as an attribute, and roLabelImg in radians."""
    for attribute in item.iterfind("attributes/attribute"):
        if _text(attribute, "name") == "rotation":
            return sum(numbers([_text(attribute, "value")])) % 360
    return math.degrees(sum(_numbers(item, "robndbox", "angle")))


def _polygon(item: Element) -> list[float]:
    """Return the outline that Roboflow writes as <x1>, <y1>, <x2> and so on."""
    points = numbers([child.text for child in item.iterfind("polygon/*")])
    return points if len(points) >= 6 and len(points) % 2 == 0 else []
