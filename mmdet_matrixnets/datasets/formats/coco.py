"""Find COCO files and their images, as COCO, Roboflow, CVAT and Label Studio lay them out."""

from functools import cache, cached_property
from pathlib import Path

from ...errors import InputError
from ...files import written_by_product
from ..coco_file import NOT_LABELS, parse_coco
from ..images import measure_image
from ..layout import SPLIT_NAMES
from ..split import Split
from ..text_files import read_json
from ..tree import Tree
from .image_paths import FoundImages, find_images, usual_places
from .json_kinds import is_coco, is_labelme, is_predictions
from .reader import Reader

_NAMED_FILES = (
    "annotations/{}.json",
    "annotations/instances_{}.json",
    "annotations/image_info_{}.json",
    "{}/_annotations.coco.json",
    "{}.json",
    "{}/annotations.json",
)


class NamedCoco(Reader):
    """A COCO file for each split, which its path names."""

    @property
    def sources(self) -> list[Path]:
        return [path for path, _ in self._files.values()]

    @property
    def unused(self) -> list[Path]:
        """The files of instances whose names are no split's."""
        listed = sorted(self.folder.glob("annotations/instances_*.json"))
        return [path for path in listed if path not in self.sources]

    def read(self, split: str) -> Split | None:
        if split not in self._files:
            return None
        path, name = self._files[split]
        return _read(self.tree, path, usual_places(self.tree, self.folder, name, path), split)

    @cached_property
    def _files(self) -> dict[str, tuple[Path, str]]:
        return {split: found for split in SPLIT_NAMES if (found := self._file(split))}

    def _file(self, split: str) -> tuple[Path, str] | None:
        for name in SPLIT_NAMES[split]:
            paths = (self.tree.locate(self.folder / form.format(name)) for form in _NAMED_FILES)
            files = [path for path in paths if path and path.is_file() and not is_labelme(path)]
            if file := only(files, f"could both be the {split} split; keep one"):
                return file, name
        return None


class Coco(Reader):
    """One COCO file of any name, in a folder or in its `annotations`."""

    @cached_property
    def sources(self) -> list[Path]:
        files = [path for path in self._listed() if not is_predictions(path)]
        remedy = "Keep one, or name them train.json and val.json."
        file = only(files, f"could both be the annotations. {remedy}")
        return [file] if file else []

    def read(self, split: str) -> Split | None:
        if split != "train":
            return None
        path = self.sources[0]
        places = usual_places(self.tree, self.folder, path.stem.removeprefix("instances_"), path)
        return _read(self.tree, path, places, self.tree.split_of(path) or split)

    def _listed(self) -> list[Path]:
        paths = self.tree.below(self.folder, (".json",))
        near = (
            path
            for path in paths
            if path.parent == self.folder
            or (path.parent.parent == self.folder and path.parent.name.lower() == "annotations")
        )
        return list(filter(is_coco, near))


class Predictions(Coco):
    """Predictions with no labels beside them, which are refused."""

    @cached_property
    def sources(self) -> list[Path]:
        return self._listed()

    def read(self, split: str) -> Split | None:
        raise InputError(f"{self.sources[0]}: {NOT_LABELS}")


def only(files: list[Path], problem: str) -> Path | None:
    """Return the one file, if any. Those that ``predict`` wrote give way to the user's."""
    if len(files) > 1:
        files = [path for path in files if not written_by_product(path)] or files
    if len(files) > 1:
        raise InputError(f"{files[0]} and {files[1]} {problem}")
    return next(iter(files), None)


def _read(tree: Tree, path: Path, places: list[Path], split: str) -> Split:
    content, measured = read_json(path), []

    @cache
    def locate() -> tuple[list[str], FoundImages]:
        names = [str(image["file_name"]).replace("\\", "/") for image in content["images"]]
        return names, find_images(tree, names, places, split)

    @cache
    def paths() -> dict[str, Path]:
        names, found = locate()
        if found.missing:
            raise InputError(found.missing)
        return {old: found.place / new for old, new in zip(names, found.names, strict=True)}

    def measure(name: str) -> tuple[int, int]:
        measured.append(name)
        return measure_image(paths()[name])

    coco = parse_coco(content, path, measure)
    names, found = locate()
    found.note_changes(names, coco.notes)
    for image, name in zip(coco.images, found.names, strict=True):
        image["file_name"] = name
    is_derived = bool(measured) or names != found.names
    return Split(path, coco, found.place, tree, {str(path)}, is_derived, found.missing)
