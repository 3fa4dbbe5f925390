"""One split of a user's folder."""

import dataclasses
import hashlib
import json
import math
import os
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from ..errors import InputError
from ..files import write_text
from .coco_file import CocoFile, read_coco
from .images import measure_image

SPLIT_NAMES = {
    "train": ("train", "train2017", "Train", "training"),
    "val": ("val", "valid", "val2017", "validation", "Validation", "Val"),
    "test": ("test", "test-dev2017", "test2017", "Test"),
}
_HELD_OUT_SHARE = 0.2
_MAX_HELD_OUT = 5000


@dataclass
class Split:
    """Annotations, and the places where their images may be.

    Attributes:
        source: The file or folder that the annotations come from.
        is_derived: Whether they differ from what :func:`read_coco` gives for ``source``.
    """

    source: Path
    coco: CocoFile
    places: list[Path]
    is_derived: bool = False

    @classmethod
    def of_coco(cls, path: Path, places: list[Path]) -> "Split":
        """Read a COCO file; sizes that it lacks come from the images."""
        measured = []

        def measure(name: str) -> tuple[int, int]:
            measured.append(name)
            paths = [place / form for form in (name, _base_name(name)) for place in places]
            return measure_image(next(filter(Path.is_file, paths), paths[0]))

        coco = read_coco(path, measure)
        return cls(path, coco, places, is_derived=bool(measured))

    @cached_property
    def image_folder(self) -> Path:
        """The first place that holds every image.

        Some tools write the paths of the machine that they ran on. Where only the last part of
        each name can be found, the names are changed to that.
        """
        names = [image["file_name"] for image in self.coco.images]
        places = list(filter(Path.is_dir, self.places))
        for place in places:
            if all(os.path.isfile(os.path.join(place, name)) for name in names):
                return place.resolve()
        missing = [
            [place / name for name in names if not (place / name).is_file()] for place in places
        ]
        bases = list(map(_base_name, names))
        for place in places if len(set(bases)) == len(set(names)) else []:
            listed = {_base_name(name): name for name in os.listdir(place)}
            missing.append([place / base for base in bases if base not in listed])
            if not missing[-1]:
                for image, base in zip(self.coco.images, bases, strict=True):
                    image["file_name"] = listed[base]
                self.is_derived = True
                return place.resolve()
        fewest = min(missing, key=len)
        raise InputError(
            f"{self.source}: {len(fewest)} of its {len(names)} images cannot be found, such as "
            f"{fewest[0]}. Add them, or remove them from the annotations."
        )

    def hold_out(self) -> tuple["Split", "Split"]:
        """Return a training and a validation part, which depend on the images' names alone.

        Roboflow's augmented copies of one picture stay together.
        """
        labelled = {entry["image_id"] for entry in self.coco.annotations}
        keys = {image["id"]: _lot(image["file_name"]) for image in self.coco.images}
        with_boxes = sorted({keys[id_] for id_ in labelled})
        if len(with_boxes) < 2:
            raise InputError(
                f"{self.source} has no validation split, and making one takes at least two "
                f"images with boxes; it has {len(with_boxes)}"
            )
        backgrounds = sorted(set(keys.values()) - set(with_boxes))
        share = min(_HELD_OUT_SHARE, _MAX_HELD_OUT / len(keys))
        held = set(with_boxes[: math.ceil(share * len(with_boxes))])
        held.update(backgrounds[: int(share * len(backgrounds))])
        val = {id_ for id_, key in keys.items() if key in held}
        train, validation = self._part(keys.keys() - val), self._part(val)
        validation.coco.notes = type(self.coco.notes)()  # They are told once, for the whole.
        return train, validation

    def annotation_file(self, work_dir: Path) -> Path:
        """Return a COCO file of this split: the user's, or a new one in the work directory."""
        if not self.is_derived:
            return self.source.resolve()
        keys = ("images", "categories", "annotations")
        text = json.dumps({key: getattr(self.coco, key) for key in keys})
        # Named by its content, so that an earlier run's config keeps its own data.
        path = work_dir / "annotations" / f"{hashlib.sha256(text.encode()).hexdigest()[:12]}.json"
        if not path.exists():
            write_text(path, text)
        return path.resolve()

    def _part(self, ids: set) -> "Split":
        images = [image for image in self.coco.images if image["id"] in ids]
        annotations = [entry for entry in self.coco.annotations if entry["image_id"] in ids]
        coco = dataclasses.replace(self.coco, images=images, annotations=annotations)
        return Split(self.source, coco, self.places, is_derived=True)


def _base_name(name: str) -> str:
    """The last part of a path, in the Unicode form that macOS does not use."""
    return unicodedata.normalize("NFC", name.rpartition("/")[2])


def _lot(name: str) -> bytes:
    stem = PurePosixPath(_base_name(name)).stem.partition(".rf.")[0]
    return hashlib.sha256(os.fsencode(stem)).digest()
