"""What every format's reader offers, and the collector that turns its findings into a split."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...errors import InputError
from ..coco_file import class_name, parse_coco
from ..images import measure_image
from ..notes import Notes
from ..outlines import rectangle
from ..split import Split
from ..tree import Tree

IGNORE = "__ignore__"
BACKGROUND = "_background_"


class Reader(ABC):
    """Reads one format from a folder of a tree; by default, from its root."""

    def __init__(self, tree: Tree, folder: Path | None = None) -> None:
        self.tree = tree
        self.folder = folder or tree.root

    @property
    @abstractmethod
    def sources(self) -> list[Path]:
        """The files by which the format is recognised, or none if the folder is not in it."""

    @abstractmethod
    def read(self, split: str) -> Split | None:
        """Return the "train", "val" or "test" split. An unsplit folder is all "train"."""


class Collector:
    """The images and objects of one split, as a reader finds them.

    Args:
        place: The folder from which the images' file names lead.
    """

    def __init__(self, tree: Tree, place: Path) -> None:
        self.tree, self.place = tree, place
        self.notes = Notes()
        self.accounted: set[str] = set()
        self._names = Tree(place)
        self._images: list[dict] = []
        self._objects: list[dict] = []

    def use(self, path: Path | None) -> None:
        """Record that a file was read."""
        if path:
            self.accounted.add(str(path))

    def note(self, reason: str, path: Path) -> None:
        """Count a file with the reason why it was left out, or was not read as it stands."""
        self.notes.add(reason, self.tree.name(path))
        self.use(path)

    def add_image(self, path: Path, size: Sequence | None = None, name: str | None = None) -> dict:
        """Return a new image's entry. Without a stated (width, height), it is measured."""
        width, height = size if size and all(size) else measure_image(path)
        image = {"id": len(self._images) + 1, "file_name": name or self._names.name(path)}
        self._images.append(image | {"width": width, "height": height})
        return self._images[-1]

    def add_object(
        self, image: dict, label: str, box: list[float], mask: Any = None, crowd: bool = False
    ) -> None:
        """Add an object by its class's name. A region to ignore always gets a mask."""
        label = class_name(label)
        special = label.lower()
        if special == BACKGROUND:
            self.notes.add(f"shapes of {BACKGROUND} were left out", f"in {image['file_name']}")
            return
        crowd = crowd or special == IGNORE
        mask = mask or ([rectangle(box)] if crowd else None)
        self._objects.append(
            {"image_id": image["id"], "category_id": IGNORE if special == IGNORE else label}
            | {"bbox": box, "iscrowd": int(crowd)}
            | ({"segmentation": mask} if mask else {})
        )

    def number_classes(self, listed: Sequence[str] = ()) -> dict[int, str]:
        """Number the listed classes from 1, and then the others in the order of their names."""
        found = sorted({entry["category_id"] for entry in self._objects})
        names = dict.fromkeys(name for name in (*listed, *found) if is_class(name))
        return dict(enumerate(names, 1))

    def finish(self, source: Path, classes: Mapping[int, str]) -> Split:
        """Return the split. A region to ignore becomes a crowd of every class."""
        if not self._images:
            raise InputError(
                f"{source} has no labels whose image was found ({'; '.join(self.notes.lines())}). "
                "Put the images beside their labels, or in images/, under the same names."
            )
        ids = {name: [id_] for id_, name in classes.items()} | {IGNORE: list(classes)}
        annotations = [
            entry | {"category_id": id_}
            for entry in self._objects
            for id_ in ids[entry["category_id"]]
        ]
        content = {
            "images": self._images,
            "categories": [{"id": id_, "name": name} for id_, name in classes.items()],
            "annotations": annotations,
        }
        coco = parse_coco(content, source, notes=self.notes)
        return Split(source, coco, self.place, self.tree, self.accounted)


def is_class(name: str) -> bool:
    """Whether a name in a list of classes stands for one."""
    return name.lower() not in ("", IGNORE, BACKGROUND)
