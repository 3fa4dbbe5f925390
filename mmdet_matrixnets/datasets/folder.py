"""Find the splits of a user's folder, whichever tool made it."""

from functools import cached_property
from pathlib import Path

from ..errors import InputError
from .labelme import is_labelme, read_labelme
from .split import SPLIT_NAMES, Split
from .yolo import find_description, read_yolo

_ANNOTATION_FILES = (
    "annotations/{}.json",
    "annotations/instances_{}.json",
    "annotations/image_info_{}.json",
    "{}/_annotations.coco.json",
    "{}.json",
    "{}/annotations.json",
)
_IMAGE_FOLDERS = ("{}", "images/{}", "images", ".", "{}/images", "JPEGImages")


class Folder:
    """A data set in COCO's, YOLO's or labelme's format. Nothing is written into it."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise InputError(f"{root} is not a folder")
        self.root = root
        self._found: dict[str, Split | None] = {}

    def find(self, split: str) -> Split | None:
        """Return the folder's own "train", "val" or "test" split, or None if it has none.

        All of a folder that is not split is its training split.
        """
        if split not in self._found:
            self._found[split] = self._read(split)
        return self._found[split]

    def require(self, split: str) -> Split:
        """Return a split. Without a validation split, part of the training split becomes one."""
        if split != "test" and self.is_held_out:
            return self._held_out[split == "val"]
        if found := self.find(split):
            return found
        places = ", ".join(form.format(split) for form in _ANNOTATION_FILES)
        raise InputError(
            f"{self.root} has no {split} split. Expected a COCO file at one of {places}; or one "
            "COCO file for all images; or YOLO's data.yaml; or labelme's files."
        )

    def whole(self) -> Split:
        """Return all of a folder that has no validation split of its own."""
        if self.find("val"):
            raise InputError(f"{self.root} has a validation split; name one split of it")
        return self.find("train") or self.require("train")

    @property
    def is_held_out(self) -> bool:
        """Whether the validation split has to be made from the training split."""
        return self.find("val") is None and self.find("train") is not None

    @cached_property
    def _held_out(self) -> tuple[Split, Split]:
        return self.whole().hold_out()

    def unused_files(self) -> list[Path]:
        """Return the COCO files of instances that belong to no split."""
        named = list(filter(None, map(self._coco_file, SPLIT_NAMES)))
        listed = sorted(self.root.glob("annotations/instances_*.json")) if named else []
        return [path for path in listed if path not in dict(named)]

    def _read(self, split: str) -> Split | None:
        if any(map(self._coco_file, SPLIT_NAMES)):
            found = self._coco_file(split)
            return found and self._read_coco(*found)
        if description := find_description(self.root):
            return read_yolo(description, split)
        if any((self.root / name).is_dir() for name in SPLIT_NAMES["train"]):
            folders = (self.root / name for name in SPLIT_NAMES[split])
            parts = (self._read_unsplit(folder) for folder in folders if folder.is_dir())
            return next(filter(None, parts), None)
        return self._read_unsplit(self.root) if split == "train" else None

    def _coco_file(self, split: str) -> tuple[Path, str] | None:
        for name in SPLIT_NAMES[split]:
            paths = (self.root / form.format(name) for form in _ANNOTATION_FILES)
            files = [path for path in paths if path.is_file() and not is_labelme(path)]
            if len(files) > 1:
                raise InputError(
                    f"{files[0]} and {files[1]} could both be the {split} split; keep one"
                )
            if files:
                return files[0], name
        return None

    def _read_coco(self, path: Path, name: str, folder: Path | None = None) -> Split:
        # COCO keeps the images of test-dev with those of test.
        names = [form.format(name.replace("-dev", "")) for form in _IMAGE_FOLDERS]
        return Split.of_coco(path, [(folder or self.root) / name for name in names])

    def _read_unsplit(self, folder: Path) -> Split | None:
        """Read the only COCO file of a folder, or else its labelme files."""
        listed = sorted([*folder.glob("[!.]*.json"), *folder.glob("annotations/[!.]*.json")])
        files = [path for path in listed if not is_labelme(path) and _lists_images(path)]
        if len(files) > 1:
            raise InputError(
                f"{files[0]} and {files[1]} could both be the annotations. Keep one, or name them "
                "train.json and val.json."
            )
        if files:
            return self._read_coco(files[0], files[0].stem.removeprefix("instances_"), folder)
        labelme = read_labelme(folder)
        if labelme is None and len(listed) == 1:
            return self._read_coco(listed[0], "", folder)  # This says what is wrong with it.
        return labelme


def _lists_images(path: Path) -> bool:
    """Tell a COCO file from the notes and settings that tools leave beside it."""
    return b'"images"' in path.read_bytes().replace(b"\0", b"")
