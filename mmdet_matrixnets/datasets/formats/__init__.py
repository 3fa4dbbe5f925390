"""One reader for each tool's labels, and the choice among them."""

from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from ...files import written_by_product
from ..layout import SPLIT_NAMES
from ..split import Split
from ..tree import Tree
from .coco import Coco, NamedCoco, Predictions
from .csv_table import CsvTable
from .labelme import Labelme
from .masks import Masks
from .reader import Reader
from .voc import Voc
from .yolo import Yolo, YoloWithInnerList, YoloWithoutLabels

__all__ = ["Reader", "choose_reader"]


class _SplitFolders(Reader):
    """A folder for each split, each with a COCO file of any name or with labelme's files."""

    @cached_property
    def sources(self) -> list[Path]:
        reader = self._reader("train")
        return reader.sources if reader else []

    def read(self, split: str) -> Split | None:
        reader = self._reader(split)
        return reader.read("train") if reader else None

    def _reader(self, split: str) -> Reader | None:
        folders = filter(None, (self.tree.locate(self.folder / n) for n in SPLIT_NAMES[split]))
        return _first(
            kind(self.tree, folder)
            for folder in folders
            if folder.is_dir()
            for kind in (Coco, Labelme)
        )


def choose_reader(tree: Tree) -> Reader | None:
    """Return the reader of a folder's labels, or None if it has none in a known layout."""
    usual = (NamedCoco, Yolo, _SplitFolders, Coco, Labelme, Voc, CsvTable, YoloWithInnerList, Masks)
    last = (YoloWithoutLabels, Predictions)
    return _first(kind(tree) for kind in usual) or _first(kind(tree) for kind in last)


def _first(readers: Iterable[Reader]) -> Reader | None:
    """Return the first that finds labels. The user's own come before those of ``predict``."""
    predicted = None
    for reader in readers:
        # The demo writes named splits too, but predict never does.
        if reader.sources and (
            isinstance(reader, NamedCoco) or not written_by_product(reader.sources[0])
        ):
            return reader
        if reader.sources and predicted is None:
            predicted = reader
    return predicted
