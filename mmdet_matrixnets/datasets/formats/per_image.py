"""What the formats with files for each image share: finding the image, and the split."""

import os
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from ...errors import InputError
from ..layout import SPLIT_NAMES, fold, holds_masks, names_content
from ..text_files import read_lines
from ..tree import Tree
from .reader import Collector, Reader

NO_IMAGE = "label files without a readable image of their own were left out"


class PerImageReader(Reader):
    """A reader whose splits are folders such as `images/train`, or the lists of VOC's ImageSets."""

    image_sets = "Main"

    @property
    @abstractmethod
    def pairs(self) -> Sequence[tuple[Path | None, Path | None]]:
        """Each label file, if its folder may name a split, and its image, if it has one."""

    def split_of(self, label: Path | None, image: Path | None) -> str | None:
        """Return the split of a label file and its image, either of which may be missing."""
        if self._lists:
            listed = (self._lists.get(fold(path.stem)) for path in (label, image) if path)
            return next(filter(None, listed), None)
        return self._folder_split(label, image) if self._has_split_folders else "train"

    def start(self, split: str, used: set[Path], kind: str) -> Collector:
        """Return a collector that has counted the split's images that are not among the used."""
        out = Collector(self.tree, self.folder)
        out.accounted.update(map(str, self._list_files.values()))
        for image in self.tree.images:
            is_unlabelled = image not in used and image.is_relative_to(self.folder)
            if is_unlabelled and self.split_of(None, image) == split:
                out.note(f"images without {kind} were left out", image)
        return out

    def _folder_split(self, label: Path | None, image: Path | None) -> str | None:
        return next(filter(None, (self.tree.split_of(p) for p in (image, label) if p)), None)

    @cached_property
    def _has_split_folders(self) -> bool:
        # A folder may be named after the class "train", so that name alone is too little.
        splits = {self._folder_split(*pair) for pair in self.pairs}
        return "train" in splits and not splits.isdisjoint(("val", "test"))

    @cached_property
    def _list_files(self) -> dict[str, Path]:
        names = (*(name for names in SPLIT_NAMES.values() for name in names), "trainval")
        folders = (f"ImageSets/{self.image_sets}", "ImageSets/Main", "ImageSets")
        for folder in folders:
            paths = {name: self.tree.locate(self.folder / folder / f"{name}.txt") for name in names}
            if any(paths[name] for name in (*SPLIT_NAMES["train"], "trainval")):
                return {name: path for name, path in paths.items() if path}
        return {}

    @cached_property
    def _lists(self) -> dict[str, str]:
        """The split of each listed name. `trainval` gives to training what no other list has."""
        splits: dict[str, str] = {}
        order = [(split, name) for split, names in SPLIT_NAMES.items() for name in names]
        for split, name in (*order, ("train", "trainval")):
            if name in self._list_files:
                for line in filter(None, read_lines(self._list_files[name])):
                    path = Path(fold(line.replace("\\", "/")))
                    splits.setdefault(path.name, split)
                    if path.suffix in (".jpg", ".jpeg", ".png", ".xml"):
                        splits.setdefault(path.stem, split)
        return splits


class FilePerImageReader(PerImageReader):
    """A reader of one label file for each image, which names that image."""

    @property
    @abstractmethod
    def images(self) -> dict[Path, Path]:
        """The image of each label file that has one."""

    @property
    def pairs(self) -> list[tuple[Path, Path | None]]:
        return [(file, self.images.get(file)) for file in self.sources]

    def files_of(self, split: str) -> list[Path]:
        """Return the label files of a split."""
        return [file for file, image in self.pairs if self.split_of(file, image) == split]


def pair_images(tree: Tree, stated: Mapping[Path, str], embedded: set[Path]) -> dict[Path, Path]:
    """Return the image of each label file that has one. No image is given to two.

    Users rename or move an image together with its file, so the file's own name counts for more
    than the one written in it.

    Args:
        stated: The path of its image that each label file gives.
        embedded: The files that hold their image, and so take none from a far folder.
    """
    pairs: dict[Path, Path] = {}
    taken: set[Path] = set()
    for is_near, rule in _rules(tree, stated):
        for label in stated:
            if label not in pairs and (is_near or label not in embedded):
                images = [image for image in rule(label) if image not in taken]
                if image := _choose(tree, label, images, stated[label]):
                    pairs[label] = image
                    taken.add(image)
        if len(pairs) == len(stated):
            break
    return pairs


def place_key(tree: Tree, path: Path) -> tuple[str, ...]:
    """Return what `images/a/b.png` and `labels/a/B.xml` have in common."""
    folders = (name for name in tree.folders(path) if not names_content(name))
    return tuple(map(fold, (*folders, path.stem)))


def _rules(
    tree: Tree, stated: Mapping[Path, str]
) -> Iterator[tuple[bool, Callable[[Path], list[Path]]]]:
    """Yield the ways to a label file's image from the surest on, and whether each stays near."""

    def named(label: Path) -> list[Path]:
        path = tree.locate(label.parent / stated[label]) if stated[label] else None
        return [Path(os.path.normpath(path))] if path and path.is_file() and path != label else []

    def by(key: Callable[[Path], Hashable]) -> Callable[[Path], list[Path]]:
        images = defaultdict(list)
        for image in tree.images:
            images[key(image)].append(image)
        return lambda label: images.get(key(label), [])

    yield True, lambda label: [image for image in named(label) if image.stem == label.stem]
    yield True, by(lambda path: path.with_suffix(""))
    yield True, by(lambda path: (path.parent, _stem(path)))
    yield True, named
    yield False, by(lambda path: place_key(tree, path))
    # In folders of any name, as `photos/day1` and `boxes/day1`, the common names must agree.
    common = _folder_names(tree, stated) & _folder_names(tree, tree.images)
    loose = by(lambda path: (*filter(common.__contains__, place_key(tree, path)[:-1]), _stem(path)))

    def renamed(label: Path) -> Path:
        return label.parent / (Path(stated[label]).name or label.name)

    yield False, lambda label: _of_its_split(tree, label, loose(label))
    yield False, lambda label: _of_its_split(tree, label, loose(renamed(label)))


def _stem(path: Path) -> str:
    return fold(path.stem)


def _folder_names(tree: Tree, paths: Iterable[Path]) -> set[str]:
    return {name for path in paths for name in place_key(tree, path)[:-1]}


def _of_its_split(tree: Tree, label: Path, images: list[Path]) -> list[Path]:
    split = tree.split_of(label)
    return [image for image in images if not split or tree.split_of(image) in (None, split)]


def _choose(tree: Tree, label: Path, images: list[Path], stated: str) -> Path | None:
    if len(images) > 1:
        images = [i for i in images if not any(map(holds_masks, tree.folders(i)))] or images
        images = [i for i in images if fold(i.name) == fold(Path(stated).name)] or images
    if len(images) > 1:
        raise InputError(
            f"{label} could label {images[0]} or {images[1]}. Put it beside its image, and keep "
            "one image of that name there."
        )
    return next(iter(images), None)
