"""Find the masks of a folder, and the image and class of each."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ...errors import InputError
from ..layout import SPLIT_OF, fold, holds_masks, names_content
from ..tree import Tree
from .per_image import place_key

_ENDING = re.compile(
    r"(^|[_ .-])(masks?|labels?|gt|seg|segmentation|instances?)$|\.(jpe?g|png|tiff?|bmp)$"
)
_BESIDE = re.compile(r"(^|[_ .-])masks?$")
_CLASS_FOLDERS = ("segmentationclass", "segmentationclasspng")


@dataclass
class MaskFile:
    """A mask and its image.

    Attributes:
        label: The class that its folder names, if any.
        holds: What its folder says that it holds: "one" instance, "instances" or "classes". None
            leaves that to its values.
        classes: VOC's mask of classes for the same image.
    """

    path: Path
    image: Path
    label: str | None = None
    holds: str | None = None
    classes: Path | None = None


class MaskFiles:
    """The masks among a tree's images.

    Attributes:
        candidates: The files whose folder or name calls them masks.
    """

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.candidates = [path for path in tree.images if self._is_mask(path)]
        self._by_place: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        self._by_folder: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        masks = set(self.candidates)
        for image in (path for path in tree.images if masks and path not in masks):
            key = place_key(tree, image)
            self._by_place[key].append(image)
            self._by_stem[key[-1]].append(image)
            self._by_folder[key[:-1]].append(image)

    def pair(self) -> list[MaskFile]:
        """Return the masks that have an image, by the one layout that explains most of them."""
        layouts: list[Callable[[Path], MaskFile | None]]
        layouts = [self._named_as_image, self._in_images_folder, self._with_only_image]
        found = [list(filter(None, map(layout, self.candidates))) for layout in layouts]
        best = max(found, key=len)
        for other in (each for each in found if len(each) == len(best)):
            for first, second in zip(best, other, strict=True):
                if first.path == second.path and first.image != second.image:
                    raise InputError(
                        f"{first.path} could be a mask of {first.image} or of {second.image}. "
                        "Give the folders of classes, or the files of instances, other names."
                    )
        # Folders that only name splits are no classes, though "train" alone may be one.
        labels = {fold(mask.label or "") for mask in best}
        for mask in best if labels <= SPLIT_OF.keys() and len(labels) > 1 else ():
            mask.label = None
        return _with_classes(best, self.tree)

    def _is_mask(self, path: Path) -> bool:
        return any(map(holds_masks, self.tree.folders(path))) or bool(
            _BESIDE.search(fold(path.stem))
        )

    def _folders(self, path: Path) -> tuple[list[str], list[str]]:
        """Return the telling folders above and below the folder of masks."""
        folders = self.tree.folders(path)
        at = next((i for i, name in enumerate(folders) if holds_masks(name)), len(folders))
        above, below = folders[:at], folders[at + 1 :]
        return [n for n in above if not names_content(n)], [
            n for n in below if not names_content(n)
        ]

    def _named_as_image(self, path: Path) -> MaskFile | None:
        """`masks/a.png`, `masks/a_mask.png` or `masks/CLASS/a.png`."""
        above, below = self._folders(path)
        stem = fold(path.stem)
        stems = (stem, _ENDING.sub("", stem))
        found = (self._match(path, above, below, stem) for stem in stems)
        return next(filter(None, found), None)

    def _in_images_folder(self, path: Path) -> MaskFile | None:
        """`masks/a/1.png`, `masks/CLASS/a/1.png` or `masks/a/CLASS/1.png`."""
        above, below = self._folders(path)
        for at, name in enumerate(below):
            if mask := self._match(path, above, below[:at] + below[at + 1 :], fold(name)):
                mask.holds = "one"
                return mask
        return None

    def _with_only_image(self, path: Path) -> MaskFile | None:
        """`a/masks/1.png`, `a/masks/CLASS/1.png` or `a/mask.png`, where `a` has one image."""
        above, below = self._folders(path)
        images = self._by_folder.get(tuple(map(fold, above)), [])
        if len(images) != 1 or not above or fold(above[-1]) in SPLIT_OF:
            return None
        is_one = any(map(holds_masks, self.tree.folders(path)))
        return MaskFile(path, images[0], below[-1] if below else None, "one" if is_one else None)

    def _match(self, path: Path, above: list[str], below: list[str], stem: str) -> MaskFile | None:
        """Find the image of a stem. A folder that only the mask lies in is its class."""
        without_one = (below[:at] + below[at + 1 :] for at in reversed(range(len(below))))
        keys = ((*map(fold, above + folders), stem) for folders in (below, *without_one))
        placed = [self._by_place[key] for key in keys if key in self._by_place]
        images = placed[0] if placed else self._by_stem.get(stem, [])
        if not placed and len(images) != 1:
            return None
        if len(images) > 1:
            raise InputError(f"{path} could be a mask of {images[0]} or of {images[1]}; keep one")
        splits = {self.tree.split_of(path), self.tree.split_of(images[0])} - {None}
        own = set(map(fold, self.tree.folders(images[0])))
        labels = [name for name in below if fold(name) not in own]
        if len(splits) > 1 and not labels:
            return None
        return MaskFile(path, images[0], labels[-1] if labels else None)


def _with_classes(masks: list[MaskFile], tree: Tree) -> list[MaskFile]:
    """Give each of VOC's masks of instances its mask of classes."""
    classes, others = {}, []
    for mask in masks:
        folders = set(map(fold, tree.folders(mask.path)))
        if folders.intersection(_CLASS_FOLDERS):
            mask.holds = "classes"
            classes[mask.image] = mask
            continue
        if any(name.startswith(("segmentationobject", "instance")) for name in folders):
            mask.holds = mask.holds or "instances"
        others.append(mask)
    for mask in others:
        mask.classes = classes[mask.image].path if mask.image in classes else None
    return others or list(classes.values())
