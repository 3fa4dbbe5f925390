"""Find the splits of a COCO-format folder."""

from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from .coco_file import CocoFile, read_coco

_SPLIT_NAMES = {
    "train": ("train", "train2017"),
    "val": ("val", "valid", "val2017"),
    "test": ("test", "test-dev2017", "test2017"),
}
_ANNOTATION_FILES = (
    "annotations/{}.json",
    "annotations/instances_{}.json",
    "annotations/image_info_{}.json",
    "{}/_annotations.coco.json",
    "{}.json",
)
_IMAGE_FOLDERS = ("{}", "images/{}", "images", ".")


@dataclass
class Split:
    """One split of a folder. Every image that ``coco`` lists exists under ``image_dir``."""

    annotation_file: Path
    image_dir: Path
    coco: CocoFile


def find_split(root: Path, split: str) -> Split | None:
    """Return the "train", "val" or "test" split of a folder, or None if it has none."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder")
    for name in _SPLIT_NAMES[split]:
        files = [path for form in _ANNOTATION_FILES if (path := root / form.format(name)).is_file()]
        if len(files) > 1:
            raise InputError(f"{files[0]} and {files[1]} could both be the {split} split; keep one")
        if files:
            coco = read_coco(files[0])
            # COCO keeps the images of test-dev with those of test.
            folders = [root / form.format(name.replace("-dev", "")) for form in _IMAGE_FOLDERS]
            return Split(files[0].resolve(), _image_dir(files[0], coco, folders).resolve(), coco)
    return None


def require_split(root: Path, split: str) -> Split:
    """Return a split of a folder, or say where it was looked for."""
    found = find_split(root, split)
    if found is None:
        places = ", ".join(form.format(split) for form in _ANNOTATION_FILES)
        raise InputError(f"{root} has no {split} split. Expected a COCO file at one of: {places}")
    return found


def _image_dir(annotation_file: Path, coco: CocoFile, folders: list[Path]) -> Path:
    missing = []
    for folder in filter(Path.is_dir, folders):
        paths = (folder / image["file_name"] for image in coco.images)
        missing.append([path for path in paths if not path.is_file()])
        if not missing[-1]:
            return folder
    fewest = min(missing, key=len)
    raise InputError(
        f"{annotation_file}: {len(fewest)} of its {len(coco.images)} images cannot be found, such "
        f"as {fewest[0]}. Add them, or remove them from the file."
    )
