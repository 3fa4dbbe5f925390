"""Write detections as labels beside their images, for a labelling tool or for training."""

import json
import re
import shutil
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any, Self

import cv2
import yaml

from ..datasets.images import read_pixels
from ..errors import InputError
from ..files import OutputFolder
from ..results import Detections
from .sinks import CocoWriter, Sink
from .sources import is_video

# A format's folder of images, and the pattern of an image's label file, if each has one.
_LAYOUTS = {
    "yolo": ("images/", "labels/{}.txt"),
    "yolo-obb": ("images/", "labels/{}.txt"),
    "voc": ("JPEGImages/", "Annotations/{}.xml"),
    "labelme": ("", "{}.json"),
    "coco": ("images/", None),
    "csv": ("images/", None),
}
_TABLE = "labels.csv"


class LabelFolder(Sink):
    """The objects above a score, in one of the layouts that ``train --data`` reads.

    Images are copied unchanged. A video's frames and a TIFF's pages become images of their own.

    Args:
        categories: Each class's id, by name, in the order of the labels.
        names: All inputs. Two that would share a label file, as a.jpg and a.png, are renamed.
    """

    def __init__(
        self,
        out: OutputFolder,
        kind: str,
        categories: dict[str, Any],
        score_thr: float,
        names: Iterable[str],
    ) -> None:
        super().__init__()
        if kind not in _LAYOUTS:
            raise InputError(f"the format must be one of {', '.join(_LAYOUTS)}, got {kind!r}")
        self._out, self._kind, self._score_thr = out, kind, score_thr
        self._images, self._pattern = _LAYOUTS[kind]
        self._stems = _distinct_stems(names)
        self._lists = _class_lists(kind, list(categories))
        out.require_free([*self._lists, *[_TABLE] * (kind == "csv")])
        if kind == "coco":
            self._coco = CocoWriter(out, "annotations.json", categories, scores=False)

    def __enter__(self) -> Self:
        for name, text in self._lists.items():
            self._out.write_text(name, text)
        if self._kind == "coco":
            self.enter_context(self._coco)
        if self._kind == "csv":
            partial = self.enter_context(self._out.writing(_TABLE))
            # Excel needs the byte-order mark to read UTF-8.
            self._table = self.enter_context(partial.open("w", -1, "utf-8-sig", "replace", ""))
            self._has_header = False
        return self

    def targets(self, name: str, path: Path, pages: int) -> list[str]:
        if is_video(path):  # Its frames cannot be counted in advance.
            stem = PurePosixPath(self._stems[name])
            folder = self._out.root / self._images / stem.parent
            numbers = (p.stem.removeprefix(f"{stem.name}_") for p in folder.glob("*_*.jpg"))
            copies = [self._copy_name(name, None, int(n)) for n in numbers if n.isdecimal()]
        else:
            copies = [self._copy_name(name, p if pages > 1 else None, None) for p in range(pages)]
        labels = [self._label_name(copy) for copy in copies if self._pattern]
        return labels + [
            self._images + c for c in copies if not self._is_at(path, self._images + c)
        ]

    def add(self, name: str, found: Detections) -> None:
        found, origin = found.filter(self._score_thr), found.origin
        copy = self._copy_name(name, origin.page, origin.frame)
        self._write_image(self._images + copy, found)
        if self._kind == "coco":
            found.origin = origin._replace(page=None, frame=None)
            self._coco.add(copy, found)
        elif self._kind == "csv":
            self._table.write(found.to_csv(copy, header=not self._has_header))
            self._has_header = True
        else:
            text = _label_text(self._kind, found, PurePosixPath(copy).name)
            self._out.write_text(self._label_name(copy), text, durable=False)

    def _write_image(self, target: str, found: Detections) -> None:
        origin = found.origin
        is_whole_file = origin.page is None and origin.frame is None
        if origin.path and is_whole_file and self._is_at(origin.path, target):
            return
        with self._out.writing(target, durable=False) as partial:
            if origin.path and is_whole_file:
                shutil.copyfile(origin.path, partial)
            elif origin.path and origin.page is not None:
                # A deep page keeps its values, so that training maps them as it does the others'.
                pixels = read_pixels(origin.path, origin.page)
                partial.write_bytes(cv2.imencode(".tif", pixels)[1].tobytes())
            else:
                partial.write_bytes(cv2.imencode(".jpg", origin.read())[1].tobytes())

    def _is_at(self, path: Path, target: str) -> bool:
        place = self._out.root / target
        return place.exists() and path.exists() and place.samefile(path)

    def _copy_name(self, name: str, page: int | None, frame: int | None) -> str:
        if frame is not None:
            return f"{self._stems[name]}_{frame:06d}.jpg"
        ending = PurePosixPath(name).suffix if page is None else f"_page{page + 1}.tif"
        return self._stems[name] + ending

    def _label_name(self, copy: str) -> str:
        return str(self._pattern).format(PurePosixPath(copy).with_suffix(""))


def _label_text(kind: str, found: Detections, file_name: str) -> str:
    if kind == "labelme":
        return json.dumps(found.to_labelme(file_name), indent=2, ensure_ascii=False)
    if kind == "yolo-obb":
        return found.to_yolo_obb()
    return found.to_yolo() if kind == "yolo" else found.to_voc(file_name)


def _class_lists(kind: str, classes: list[str]) -> dict[str, str]:
    """Return the files that name the classes."""
    lines = "".join(" ".join(name.splitlines()) + "\n" for name in classes)
    if kind.startswith("yolo"):
        description = {"train": "images", "names": dict(enumerate(classes))}
        text = yaml.safe_dump(description, allow_unicode=True, sort_keys=False)
        return {"data.yaml": text, "classes.txt": lines}
    return {"labels.txt": lines} if kind == "voc" else {}


def _distinct_stems(names: Iterable[str]) -> dict[str, str]:
    stems, taken, names = {}, set(), list(names)
    # An image may already have the name that a frame or a page would get.
    parts = (re.fullmatch(r"(.*)_(\d{6,}|page\d+)\.\w+", name.casefold()) for name in names)
    numbered = {match[1] for match in parts if match}
    for name in names:
        path = PurePosixPath(name)
        stem = str(path.with_suffix(""))
        has_parts = is_video(Path(name)) or path.suffix.lower() in (".tif", ".tiff")
        while stem.casefold() in taken or (has_parts and stem.casefold() in numbered):
            stem += path.suffix.replace(".", "_") or "_"
        stems[name] = stem
        taken.add(stem.casefold())
    return stems
