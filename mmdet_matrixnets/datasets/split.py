"""One split of a user's folder."""

import dataclasses
import hashlib
import json
import math
import os
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Self

from ..errors import InputError
from ..files import OutputFolder
from .coco_file import CocoFile, covered_area
from .notes import Notes
from .tree import Tree

_HELD_OUT_SHARE = 0.2
_MAX_HELD_OUT = 5000


@dataclass
class Split:
    """Annotations, and where their images are.

    Attributes:
        source: The file or folder that the annotations come from.
        place: The folder from which the images' file names lead.
        tree: The files of the whole data folder.
        accounted: The files, beside its images, that the split uses or counts in its notes.
        is_derived: Whether the annotations differ from what ``read_coco`` gives for ``source``.
        missing: What to say about images that were not found, once they are needed.
        unpacked: Holds the images that were embedded in label files. Their names are absolute.
    """

    source: Path
    coco: CocoFile
    place: Path
    tree: Tree
    accounted: set[str]
    is_derived: bool = True
    missing: str | None = None
    unpacked: TemporaryDirectory | None = None

    @property
    def image_folder(self) -> Path:
        """The folder to which each image's ``file_name`` is joined."""
        if self.missing:
            raise InputError(f"{self.source}: {self.missing}")
        return self.place.resolve()

    def image_paths(self) -> list[str]:
        """Return the path of each image as the tree lists it, with links left as they are."""
        place = str(self.place)
        return [os.path.normpath(os.path.join(place, i["file_name"])) for i in self.coco.images]

    def hold_out(self) -> tuple[Self, Self]:
        """Return a training and a validation part, which depend on the images' names alone."""
        labelled = {entry["image_id"] for entry in self.coco.annotations if not entry["iscrowd"]}
        keys = self._lots(labelled)
        with_boxes = sorted({keys[id_] for id_ in labelled})
        if len(with_boxes) < 2:
            raise InputError(
                f"{self.source} has no validation split, and making one takes at least two "
                f"images with boxes; it has {len(with_boxes)}{self.describe_notes()}"
            )
        backgrounds = sorted(set(keys.values()) - set(with_boxes))
        share = min(_HELD_OUT_SHARE, _MAX_HELD_OUT / len(keys))
        held = set(with_boxes[: math.ceil(share * len(with_boxes))])
        held.update(backgrounds[: int(share * len(backgrounds))])
        val = {id_ for id_, key in keys.items() if key in held}
        whole = dataclasses.replace(self, accounted=self.accounted.union(self.image_paths()))
        train, validation = whole._part(keys.keys() - val), whole._part(val)
        validation.coco.notes = Notes()  # They are told once, for the whole.
        return train, validation

    def describe_notes(self) -> str:
        """Return the notes in brackets, for a refusal whose cause may be among them."""
        lines = self.coco.notes.lines()
        return f" ({'; '.join(lines)})" if lines else ""

    def annotation_file(self, work_dir: Path, name: str) -> Path:
        """Return a COCO file of this split: the user's, or a new one in the work directory.

        Args:
            name: "train", "val", "test" or "all", with which a new file's name begins.
        """
        if not self.is_derived:
            return self.source.resolve()
        out = OutputFolder(work_dir, "--work-dir")
        if self.unpacked:
            self._keep_unpacked(out, self.unpacked.name)
        # pycocotools needs an id on every annotation, takes 0 for "unmatched", and copies "info".
        annotations = [
            entry
            | {"id": id_}
            | ({"area": covered_area(entry)} if entry.get("segmentation") else {})
            for id_, entry in enumerate(self.coco.annotations, 1)
        ]
        content = {"info": {}, "images": self.coco.images, "categories": self.coco.categories}
        text = json.dumps(content | {"annotations": annotations}).encode()
        # Named by its content, so that an earlier run's config keeps its own data.
        return _write_once(out, f"annotations/{name}_{_digest(text)}.json", text)

    def _keep_unpacked(self, out: OutputFolder, temporary: str) -> None:
        """Copy embedded images to where the run's saved config will still find them."""
        for image in self.coco.images:
            if (path := Path(image["file_name"])).is_relative_to(temporary):
                content = path.read_bytes()
                name = f"annotations/image_{_digest(content)}/{path.name}"
                image["file_name"] = str(_write_once(out, name, content))

    def _lots(self, labelled: set) -> dict:
        """Return a random key for each image's id. Images with one key stay on one side.

        The key comes from the name without its folders, and without the ending of Roboflow's
        augmented copies. Where a few names recur in many folders, it comes from the folder.
        """
        prefix = f"{self.unpacked.name}/" if self.unpacked else ""
        paths = {
            image["id"]: PurePosixPath(
                unicodedata.normalize("NFC", image["file_name"].removeprefix(prefix))
            )
            for image in self.coco.images
        }
        keys = {id_: path.stem.partition(".rf.")[0] for id_, path in paths.items()}
        stems = len({keys[id_] for id_ in labelled})
        if stems * _HELD_OUT_SHARE < 1 and stems < len({paths[id_].parent for id_ in labelled}):
            keys = dict(zip(paths, _distinct_folders(paths.values()), strict=True))
        return {id_: hashlib.sha256(os.fsencode(key)).digest() for id_, key in keys.items()}

    def _part(self, ids: set) -> Self:
        images = [image for image in self.coco.images if image["id"] in ids]
        annotations = [entry for entry in self.coco.annotations if entry["image_id"] in ids]
        coco = dataclasses.replace(self.coco, images=images, annotations=annotations)
        return dataclasses.replace(self, coco=coco, is_derived=True)


def _distinct_folders(paths: Iterable[PurePosixPath]) -> list[str]:
    """Return each path's folders without those that all have, which differ between formats."""
    folders = [path.parent.parts for path in paths]
    shared = set(folders[0]).intersection(*folders)
    return ["/".join(part for part in parts if part not in shared) for parts in folders]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _write_once(out: OutputFolder, name: str, content: bytes) -> Path:
    path = out.root / name
    if not path.exists():
        try:
            with out.writing(name) as partial:
                partial.write_bytes(content)
        except InputError:
            # Every process of a distributed run writes the same file, and another was faster.
            if not path.exists():
                raise
    return path.resolve()
