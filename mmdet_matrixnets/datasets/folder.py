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
    """One split of a folder, and the places where its images may be."""

    annotation_file: Path
    coco: CocoFile
    places: list[Path]

    def find_images(self) -> Path:
        """Return the first place that holds every image, or say which are missing."""
        missing = []
        for folder in filter(Path.is_dir, self.places):
            paths = (folder / image["file_name"] for image in self.coco.images)
            missing.append([path for path in paths if not path.is_file()])
            if not missing[-1]:
                return folder.resolve()
        fewest = min(missing, key=len)
        raise InputError(
            f"{self.annotation_file}: {len(fewest)} of its {len(self.coco.images)} images cannot "
            f"be found, such as {fewest[0]}. Add them, or remove them from the file."
        )


def find_split(root: Path, split: str) -> Split | None:
    """Return the "train", "val" or "test" split of a folder, or None if it has none."""
    if not root.is_dir():
        raise InputError(f"{root} is not a folder")
    for name in _SPLIT_NAMES[split]:
        files = [path for form in _ANNOTATION_FILES if (path := root / form.format(name)).is_file()]
        if len(files) > 1:
            raise InputError(f"{files[0]} and {files[1]} could both be the {split} split; keep one")
        if files:
            # COCO keeps the images of test-dev with those of test.
            folders = [root / form.format(name.replace("-dev", "")) for form in _IMAGE_FOLDERS]
            return Split(files[0].resolve(), read_coco(files[0]), folders)
    return None


def require_split(root: Path, split: str) -> Split:
    """Return a split of a folder, or say where it was looked for."""
    found = find_split(root, split)
    if found is None:
        places = ", ".join(form.format(split) for form in _ANNOTATION_FILES)
        raise InputError(f"{root} has no {split} split. Expected a COCO file at one of: {places}")
    return found
