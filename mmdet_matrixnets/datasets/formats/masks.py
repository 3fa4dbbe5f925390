"""Read instances from mask images."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from ...errors import InputError
from ..decoders import open_exact, refusing
from ..images import measure_image
from ..outlines import mask_box, numbers
from ..split import Split
from ..tree import Tree
from .class_lists import find_class_list, read_class_list, read_label_map, skips_blank_lines
from .mask_files import MaskFile, MaskFiles
from .per_image import PerImageReader
from .reader import BACKGROUND, IGNORE, Collector, is_class
from .runs import Runs, colour_value, describe_value

_VOID = 255
_VOID_COLOUR = colour_value(224, 224, 192)
_ONLY_CLASS = "object"


class Masks(PerImageReader):
    """A mask has a value for each instance, or is binary, or is one instance; 0 is background."""

    image_sets = "Segmentation"

    def __init__(self, tree: Tree, folder: Path | None = None) -> None:
        super().__init__(tree, folder)
        self._with_void: set[Path] = set()

    @cached_property
    def sources(self) -> list[Path]:
        return [mask.path for mask in self._masks]

    @property
    def pairs(self) -> list[tuple[Path | None, Path]]:
        return [(None if m.label or m.holds == "one" else m.path, m.image) for m in self._masks]

    def read(self, split: str) -> Split | None:
        by_image = defaultdict(list)
        for mask, pair in zip(self._masks, self.pairs, strict=True):
            if self.split_of(*pair) == split:
                by_image[mask.image].append(mask)
        if not by_image:
            return None
        self._check_meaning()
        out = self._start(split)
        for path in sorted(by_image):
            image = out.add_image(path)
            for mask in by_image[path]:
                out.use(mask.path)
                out.use(mask.classes)
                if mask.path in self._with_void:
                    out.note("masks have void pixels, which belong to no object", mask.path)
                for label, instance in self._instances(mask, image, out):
                    encoded = instance.encode()
                    out.add_object(image, label, mask_box(encoded), encoded)
        return out.finish(self.folder, out.number_classes(self._listed_classes))

    @cached_property
    def _files(self) -> MaskFiles:
        return MaskFiles(self.tree)

    @cached_property
    def _masks(self) -> list[MaskFile]:
        return self._files.pair()

    @cached_property
    def _runs(self) -> dict[Path, Runs]:
        """Every split's masks, since what their values mean is decided for all together."""
        found = {}
        for mask in self._masks:
            runs = _read_runs(mask.path)
            found[mask.path] = kept = _without_void(runs, mask.holds)
            _check_values(kept, mask)
            if len(kept) < len(runs):
                self._with_void.add(mask.path)
        return found

    @cached_property
    def _listed_classes(self) -> list[str]:
        return read_class_list(find_class_list(self.tree))

    def _start(self, split: str) -> Collector:
        used = {path for mask in self._masks for path in (mask.path, mask.image, mask.classes)}
        out = self.start(split, {*filter(None, used), *self._files.candidates}, "a mask")
        out.use(find_class_list(self.tree))
        for path in self._files.candidates:
            if path not in used and self.split_of(path, None) == split:
                out.note("masks that match no image were left out", path)
        return out

    @cached_property
    def _has_numbers(self) -> bool:
        """Whether values number the instances, so that one in several pieces stays one."""
        return any(len(np.unique(self._runs[m.path].values)) > 1 for m in self._masks)

    def _check_meaning(self) -> None:
        """Refuse masks whose background is not 0, or whose values seem to be classes."""
        if all(map(_fills_corners, self._runs.values())):
            raise InputError(
                f"{self._masks[0].path} and every other mask have a value in all four corners, so "
                "their background seems not to be 0. Make the background black."
            )
        unknown = [mask for mask in self._masks if mask.holds is None and not mask.label]
        if not unknown or not self._has_numbers:
            return
        runs = [self._runs[mask.path] for mask in unknown]
        values = sum(len(np.unique(each.values)) for each in runs)
        pieces = sum(_count_pieces(each) for each in runs)
        if pieces > 2 * values:
            raise InputError(
                f"in masks such as {unknown[0].path}, a value covers {pieces / values:.1f} "
                "pieces on average, so the values could be classes or instances. Name the folder "
                "SegmentationClass if they are classes, or SegmentationObject if instances."
            )

    def _instances(self, mask: MaskFile, image: dict, out: Collector) -> Iterator[tuple[str, Runs]]:
        runs = self._runs[mask.path]
        _check_size(mask.path, runs, image)
        classes = _without_void(_read_runs(mask.classes), "classes") if mask.classes else None
        if mask.classes and classes is not None:
            _check_size(mask.classes, classes, image)
        is_binary = (runs.values == _VOID).all() or not (self._has_numbers or mask.holds)
        by_parts = len(runs) and (mask.holds == "classes" or (is_binary and mask.holds != "one"))
        if by_parts:
            out.note("masks number no instances, so each connected part is one", mask.path)
        for instance in runs.split(runs.parts() if by_parts else runs.values):
            if mask.holds == "classes":
                yield self._class_of(int(instance.values[0]), mask.path), instance
            elif mask.classes and classes is not None:
                yield self._class_of(_commonest(instance, classes, mask), mask.classes), instance
            else:
                yield mask.label or self._only_class(mask), instance

    def _only_class(self, mask: MaskFile) -> str:
        names = list(filter(is_class, self._listed_classes))
        if len(names) > 1:
            raise InputError(
                f"{find_class_list(self.tree)} lists {len(names)} classes, but nothing gives the "
                f"class of the objects in {mask.path}. Name its folder SegmentationClass if its "
                "values are classes; else add that folder, or use one folder for each class."
            )
        return names[0] if names else _ONLY_CLASS

    def _class_of(self, value: int, path: Path) -> str:
        if not self._listed_classes:
            return describe_value(value)
        if not self._names.get(value):
            raise InputError(
                f"{path} has the value {describe_value(value)}, which {find_class_list(self.tree)} "
                "does not name. Add the class; colours need CVAT's labelmap.txt."
            )
        return self._names[value]

    @cached_property
    def _names(self) -> dict[int, str]:
        """Each class by its value in a mask of classes, where 0 is the background."""
        names = [name for name in self._listed_classes if name != IGNORE]
        has_background = names and names[0].lower() in (BACKGROUND, "background", "__background__")
        first = 0 if has_background else 1
        if skips_blank_lines(names, (value - first for value in self._class_values())):
            names = list(filter(None, names))
        found = dict(enumerate(names, first))
        path = find_class_list(self.tree)
        if path and path.name.lower() == "labelmap.txt":
            for name, colour in read_label_map(path).items():
                if len(channels := numbers(colour.split(","))) == 3:
                    found[colour_value(*map(int, channels))] = name
        return found

    def _class_values(self) -> Iterator[int]:
        for mask in self._masks:
            if path := mask.path if mask.holds == "classes" else mask.classes:
                yield from np.unique(_without_void(_read_runs(path), "classes").values).tolist()


def _read_runs(path: Path) -> Runs:
    measure_image(path)  # This refuses a broken file, and one past the limits.
    with refusing(path), path.open("rb") as file:
        image = open_exact(file)
        if image is None or image.mode == "F":
            raise InputError(f"{path} does not keep a mask's values exact. Export masks as PNG.")
        return Runs.of_image(image)


def _without_void(runs: Runs, holds: str | None) -> Runs:
    """Leave out VOC's void: the band of 255, or of beige, that is drawn around objects."""
    values = set(np.unique(runs.values).tolist())
    if len(values) < 2:
        return runs
    is_numbered = holds in ("instances", "classes") or 1 in values
    void = [_VOID_COLOUR, _VOID] if is_numbered and _VOID - 1 not in values else [_VOID_COLOUR]
    return runs[~np.isin(runs.values, void)]


def _check_values(runs: Runs, mask: MaskFile) -> None:
    count = len(np.unique(runs.values))
    if count > 1 and (mask.holds == "one" or _is_blurred(runs)):
        cause = "but is the mask of one object" if mask.holds == "one" else "many in thin fringes"
        raise InputError(
            f"{mask.path} has {count} values, {cause}. Export it without smoothing, and resize "
            "masks by the nearest pixel only."
        )


def _is_blurred(runs: Runs) -> bool:
    """Whether most values only line another's edge, and nowhere fill two by two pixels."""
    left, right = runs.neighbours()
    height, values = runs.shape[0], runs.values
    shared = np.minimum(runs.ends[left] + height, runs.ends[right]) - np.maximum(
        runs.starts[left] + height, runs.starts[right]
    )
    same = values[left] == values[right]
    touching = np.union1d(values[left[~same]], values[right[~same]])
    fringes = np.setdiff1d(touching, values[left[same & (shared > 1)]])
    # A smoothed binary mask may have a single grey beside its white.
    return 2 * len(fringes) + (values.max() == _VOID) > len(np.unique(values))


def _fills_corners(runs: Runs) -> bool:
    height, width = runs.shape
    values = runs.at(np.array([0, height - 1, (width - 1) * height, width * height - 1]))
    return bool(values[0]) and len(set(values.tolist())) == 1


def _count_pieces(runs: Runs) -> int:
    """Count the connected parts, without specks of under a twentieth of the largest."""
    areas = np.bincount(runs.parts(), runs.ends - runs.starts) if len(runs) else np.zeros(1)
    return int((areas > areas.max() / 20).sum())


def _commonest(instance: Runs, classes: Runs, mask: MaskFile) -> int:
    """Return the class that most of an instance's runs have at their middle."""
    values = classes.at((instance.starts + instance.ends) // 2)
    found, counts = np.unique(values[values != 0], return_counts=True)
    if not len(found):
        raise InputError(
            f"an object of {mask.path} has no class in {mask.classes}; export both again"
        )
    return int(found[counts.argmax()])


def _check_size(path: Path, runs: Runs, image: dict) -> None:
    if runs.shape != (image["height"], image["width"]):
        raise InputError(
            f"{path} is {runs.shape[1]} x {runs.shape[0]}, but its image {image['file_name']} is "
            f"{image['width']} x {image['height']} when upright. Export the mask at that size."
        )
