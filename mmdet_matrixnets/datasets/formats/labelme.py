"""Read what labelme saves: a JSON file of shapes for each image."""

import base64
import io
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL.PngImagePlugin import PngImageFile

from ...errors import InputError
from ..coco_file import class_name
from ..decoders import refusing
from ..images import MAX_PIXELS, SUFFIXES
from ..outlines import enclose, mask_box, numbers, unite
from ..run_lengths import Patch, encode
from ..split import Split
from ..text_files import read_json
from .json_kinds import is_labelme
from .per_image import NO_IMAGE, FilePerImageReader, pair_images
from .reader import Collector

_POINTS = {"rectangle": 2, "circle": 2, "mask": 2, "polygon": 3, "oriented_rectangle": 4}


class Labelme(FilePerImageReader):
    """Classes are numbered from 1 in the order of their names.

    Shapes with one label and ``group_id`` are one object.
    """

    @cached_property
    def sources(self) -> list[Path]:
        return list(filter(is_labelme, self.tree.below(self.folder, (".json",))))

    def read(self, split: str) -> Split | None:
        files = self.files_of(split)
        if not files:
            return None
        out = self.start(split, set(self.images.values()), "a labelme file")
        has_embedded = any(self._contents[f]["imageData"] for f in files if f not in self.images)
        unpacked = TemporaryDirectory(prefix="matrixnets-") if has_embedded else None
        for file in files:
            try:
                self._add(out, file, unpacked)
            except InputError:
                raise
            except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
                raise _malformed(file) from None
        found = out.finish(self.folder, out.number_classes())
        found.unpacked = unpacked
        return found

    @cached_property
    def _contents(self) -> dict[Path, dict]:
        """Each file's content, with a flag in the place of its embedded image."""
        contents = {}
        for file in self.sources:
            if not isinstance(content := read_json(file), dict):
                raise _malformed(file)
            contents[file] = content | {
                "imagePath": str(content.get("imagePath") or "").strip().replace("\\", "/"),
                "imageData": bool(content.get("imageData")),
            }
        return contents

    @cached_property
    def images(self) -> dict[Path, Path]:
        stated = {file: content["imagePath"] for file, content in self._contents.items()}
        embedded = {file for file, content in self._contents.items() if content["imageData"]}
        return pair_images(self.tree, stated, embedded)

    def _add(self, out: Collector, file: Path, unpacked: TemporaryDirectory | None) -> None:
        content = self._contents[file]
        size = content.get("imageWidth"), content.get("imageHeight")
        if file in self.images:
            image = out.add_image(self.images[file], size)
            out.use(file)
        elif unpacked and content["imageData"]:
            path = self._unpack(file, Path(unpacked.name))
            image = out.add_image(path, size, str(path))
            out.note("images were taken from their labelme file", file)
        else:
            out.note(NO_IMAGE, file)
            return
        for (label, _), shapes in _group(content["shapes"], file, out).items():
            out.add_object(image, label, *_join(shapes, image))

    def _unpack(self, file: Path, folder: Path) -> Path:
        suffix = Path(self._contents[file]["imagePath"]).suffix
        path = folder / file.relative_to(self.folder)
        path = path.with_suffix(suffix if suffix.lower() in SUFFIXES else ".png")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(base64.b64decode(read_json(file)["imageData"]))
        return path


def _malformed(file: Path) -> InputError:
    return InputError(f"{file} is not as labelme writes it; save it there again")


def _group(shapes: list[dict], file: Path, out: Collector) -> dict[tuple[str, Any], list[dict]]:
    """Return the checked shapes of each object, with flat lists of points."""
    groups: dict[tuple[str, Any], list[dict]] = {}
    for index, shape in enumerate(shapes):
        kind = (shape.get("shape_type") or "polygon").strip().lower()
        if kind in ("point", "points", "line", "linestrip"):
            out.notes.add(
                "points and lines, which have no area, were left out", f"in {out.tree.name(file)}"
            )
            continue
        label = "" if shape["label"] is None else class_name(shape["label"])
        if kind not in _POINTS or not label:
            raise InputError(
                f"{file}: shapes[{index}] needs a label and one of labelme's shape types"
            )
        points = numbers([value for point in shape["points"] for value in point])
        if len(points) < 2 * _POINTS[kind] or len(points) % 2:
            raise InputError(
                f"{file}: shapes[{index}] needs at least {_POINTS[kind]} finite points for a "
                f"{kind}. Draw it again."
            )
        group = ("alone", index) if shape.get("group_id") is None else shape["group_id"]
        points = _circle(points) if kind == "circle" else points
        groups.setdefault((label, group), []).append(shape | {"kind": kind, "points": points})
    return groups


def _join(shapes: list[dict], image: dict) -> tuple[list[float], Any]:
    """Return the box and the mask of one object. A rectangle gives no mask."""
    outlines = [s["points"] for s in shapes if s["kind"] not in ("rectangle", "mask")]
    painted = [_painted(s, image) for s in shapes if s["kind"] == "mask" and s.get("mask")]
    if painted:
        mask = unite(outlines, painted)
        return mask_box(mask), mask
    return enclose([value for shape in shapes for value in shape["points"]]), outlines


def _circle(points: list[float]) -> list[float]:
    center, radius = np.array(points[:2]), np.hypot(*np.subtract(points[2:4], points[:2]))
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    return (center + radius * np.stack([np.cos(angles), np.sin(angles)], 1)).ravel().tolist()


def _painted(shape: dict, image: dict) -> dict:
    """Return the run lengths of a shape whose mask is a PNG of the patch within its points."""
    x, y = map(int, enclose(shape["points"])[:2])
    width, height = int(image["width"]), int(image["height"])
    with refusing(f"a mask of {image['file_name']}"):
        patch = PngImageFile(io.BytesIO(base64.b64decode(shape["mask"])))
        if patch.width * patch.height > MAX_PIXELS:
            raise ValueError("it is larger than any image")
        pixels = np.asarray(patch.convert("L")) > 0
    inside = pixels[max(-y, 0) : max(height - y, 0), max(-x, 0) : max(width - x, 0)]
    return encode(Patch(inside, max(x, 0), max(y, 0)), (height, width))
