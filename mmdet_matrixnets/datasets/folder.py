"""Find the splits of a user's folder, whichever tool made it."""

from collections import Counter
from functools import cached_property
from pathlib import Path

from ..compat.collector import without_collection
from ..errors import InputError
from .formats import Reader, choose_reader
from .formats.coco import NamedCoco
from .split import Split
from .text_files import read_json
from .tree import Tree


class Folder:
    """A data set in any of the formats that are read. Nothing is written into it."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise InputError(f"{root} is not a folder")
        self.root = root
        self._tree = Tree(root.resolve())
        self._found: dict[str, Split | None] = {}

    def find(self, split: str) -> Split | None:
        """Return the folder's own "train", "val" or "test" split, or None if it has none.

        All of a folder that is not split is its training split.
        """
        if split not in self._found:
            with without_collection():
                found = self._found[split] = self._reader.read(split) if self._reader else None
            if found:
                found.source = self._as_given(found.source)
        return self._found[split]

    def require(self, split: str) -> Split:
        """Return a split. Without a validation split, part of the training split becomes one."""
        if split != "test" and self.is_held_out:
            return self._held_out[split == "val"]
        if found := self.find(split):
            return found
        if self._reader:
            raise InputError(
                f"{self.root} has no {split} split, though it has labels such as "
                f"{self._tree.name(self._reader.sources[0])}. Name a file or folder of labels "
                f"`{split}`, or let the key `{split}` of YOLO's data.yaml lead to images. "
                f"{self._seen()}"
            )
        for path in self._tree.within(self._tree.root, (".json",)):
            read_json(path)  # A file that is cut short is the likely cause, and this says so.
        raise InputError(
            f"{self.root} has no {split} split, and no labels in a known layout. {self._seen()} "
            "Expected a COCO file; YOLO's text files with data.yaml or classes.txt; labelme's "
            "JSON or Pascal VOC's XML for each image; a CSV file with the columns file_name, "
            "class, x1, y1, x2 and y2; or PNG files in masks/ that are named after their images."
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

    def unused_files(self) -> list[Path]:
        """Return the COCO files of instances that belong to no split."""
        unused = self._reader.unused if isinstance(self._reader, NamedCoco) else []
        return list(map(self._as_given, unused))

    @cached_property
    def _reader(self) -> Reader | None:
        return choose_reader(self._tree)

    @cached_property
    def _held_out(self) -> tuple[Split, Split]:
        return self.whole().hold_out()

    def _as_given(self, path: Path) -> Path:
        return self.root / self._tree.name(path)

    def _seen(self) -> str:
        """Say which kinds of file lie in which folders."""
        tree = self._tree
        kinds = Counter(
            "/".join([*tree.folders(file)[:2], f"*{Path(file).suffix}"]) for file in tree.files
        )
        seen = [f"{kind} ({count:,})" for kind, count in kinds.most_common(8)]
        if len(kinds) > len(seen):
            seen.append("more")
        if tree.outputs:
            seen.append(f"output of matrixnets, such as {tree.name(tree.outputs[0])}")
        return f"It holds {', '.join(seen) or 'no files'}."
