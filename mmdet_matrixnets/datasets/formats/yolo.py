"""Read YOLO's format: a text file per image, with a box or a polygon on each line."""

import re
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from ...errors import InputError
from ..images import SUFFIXES
from ..layout import fold
from ..split import Split
from ..text_files import read_lines
from .class_lists import read_class_list
from .coco import only
from .per_image import NO_IMAGE, place_key
from .reader import Collector, Reader, is_class
from .yolo_description import (
    Description,
    class_lists,
    describe,
    find_description,
    is_label_file,
    is_yaml,
    locate,
)
from .yolo_rows import Row, read_rows, settle

_LAST_IMAGE_FOLDER = re.compile(r"(.*)/(?:images|jpegimages)(/.*)", re.IGNORECASE)


class Yolo(Reader):
    """The layouts of Ultralytics, Roboflow, CVAT, labelImg and Darknet. Ids are YOLO's numbers."""

    @cached_property
    def sources(self) -> list[Path]:
        source = self._labelled_source()
        return [source] if source and source.parent == self.folder else []

    def read(self, split: str) -> Split | None:
        description = self._description
        paths = description.paths.get(split)
        # A description that validates on the training images has no validation split.
        if not paths or (split != "train" and paths == description.paths.get("train")):
            return None
        out = Collector(self.tree, self.folder)
        out.accounted.update(map(str, [*description.files, *class_lists(self.tree)]))
        places = self._places(split, out)
        labels = self._label_files(self._images(places, out), out)
        if not labels:
            return None
        self._count_orphans(places, out)
        columns = description.keypoint_columns
        rows = {image: read_rows(file, columns) if file else [] for image, file in labels.items()}
        settle([row for each in rows.values() for row in each])
        for path, each in rows.items():
            self._add(out, out.add_image(path), each)
        out.notes["blank names in the list of classes kept their number"] = sum(
            not name for name in description.names.values()
        )
        out.notes["blank lines in the list of classes were skipped"] = description.skipped_lines
        classes = {number: name for name, number in self._numbers.items() if is_class(name)}
        return out.finish(description.source, classes)

    def _labelled_source(self) -> Path | None:
        # Other formats come with a list of classes too, but with no text files for their images.
        stems = {fold(path.stem) for path in self._text_files}
        has_labels = bool(stems) and any(fold(path.stem) in stems for path in self.tree.images)
        return find_description(self.tree) if has_labels else None

    @cached_property
    def _text_files(self) -> list[Path]:
        return self.tree.below(self.folder, (".txt",))

    @cached_property
    def _description(self) -> Description:
        return describe(self.tree, self.sources[0])

    def _places(self, split: str, out: Collector) -> list[Path]:
        """Return the folders and list files of a split."""
        description, places = self._description, dict[Path, bool]()
        for name in description.paths[split]:
            found = locate(self.tree, [self.folder], description.prefix, name)
            # Roboflow lists all three splits, whichever of them it exports.
            if found is None and name in ("../valid/images", "../test/images"):
                continue
            if found is None:
                raise InputError(
                    f"{description.source}: {split} names {name}, which does not exist. Correct "
                    "it, or remove it."
                )
            if found[0] in places and (found[1] or places[found[0]]):
                raise InputError(
                    f"{description.source}: {split} names {', '.join(description.paths[split])}, "
                    "of which one does not exist. Correct it, or remove it."
                )
            places[found[0]] = found[1]
            if found[1]:
                self._note_guess(out, str(Path(description.prefix, name)), found[0])
        return list(places)

    def _images(self, places: list[Path], out: Collector) -> list[Path]:
        images: dict[Path, None] = {}
        for place in places:
            listed = self.tree.below(place, SUFFIXES) if place.is_dir() else self._list(place, out)
            for image in listed:
                if image in images:
                    out.note("images that are listed again were taken once", image)
                images[image] = None
        return list(images)

    def _list(self, file: Path, out: Collector) -> list[Path]:
        """Return the images of a list file, whose `./` is its own folder."""
        out.use(file)
        images = []
        for number, line in enumerate(read_lines(file), 1):
            if not (name := line.strip('"')):
                continue
            is_near = name.startswith(("./", ".\\", "../", "..\\"))
            bases = [file.parent, self.folder] if is_near else [self.folder, file.parent]
            if "/" not in name:
                bases.append(self.folder / "images")
            if not (found := locate(self.tree, bases, "", name)):
                raise InputError(
                    f"{file}, line {number}: {name} does not exist. Add it, or remove the line."
                )
            if found[1]:
                self._note_guess(out, name, found[0])
            images.append(found[0])
        return images

    def _note_guess(self, out: Collector, written: str, found: Path) -> None:
        note = "paths that do not exist were found by their last parts"
        out.notes.add(note, f"{written} as {self.tree.name(found)}")

    def _label_files(self, images: list[Path], out: Collector) -> dict[Path, Path | None]:
        """Return each image's file: in `labels`, beside it, or in a folder like `annotations`."""
        labels, stems = {}, {(image.parent, image.stem) for image in images}
        for image in images:
            beside = image.with_suffix(".txt")
            files = (
                file
                for file in map(self.tree.locate, (_mirrored(beside), beside))
                # Letter case is overlooked only where it tells no two images apart.
                if file and (file.stem == image.stem or (image.parent, file.stem) not in stems)
            )
            labels[image] = file = next(files, None) or self._in_other_folder(image)
            out.use(file)
            if file is None:
                out.note("images without a label file were taken as background", image)
        return labels

    def _in_other_folder(self, image: Path) -> Path | None:
        files = self._by_place.get(place_key(self.tree, image), [])
        files = [file for file in files if file.stem == image.stem and is_label_file(file)]
        return only(files, f"could both label {image}; keep one")

    @cached_property
    def _by_place(self) -> dict[tuple[str, ...], list[Path]]:
        """The text files in folders that hold no images, and are not the `labels` of any."""
        taken = {image.parent for image in self.tree.images}
        taken |= {self.tree.locate(_mirrored(folder / "_").parent) or folder for folder in taken}
        files = defaultdict(list)
        for file in self._text_files:
            if file.parent not in taken:
                files[place_key(self.tree, file)].append(file)
        return files

    def _count_orphans(self, places: list[Path], out: Collector) -> None:
        """Count the label files of a split's folders that no image has taken."""
        for place in filter(Path.is_dir, places):
            stems = {fold(path.stem) for path in self.tree.below(place, SUFFIXES)}
            mirror = self.tree.locate(_mirrored(place / "_").parent)
            for folder in dict.fromkeys(filter(None, (mirror, place))):
                for file in self.tree.below(folder, (".txt",)):
                    if str(file) not in out.accounted and is_label_file(file):
                        unused = "label files were not used, as they are not where their image's is"
                        out.note(unused if fold(file.stem) in stems else NO_IMAGE, file)

    def _add(self, out: Collector, image: dict, rows: list[Row]) -> None:
        for row in rows:
            if row.is_pose:
                out.notes.add(
                    "boxes were taken without their keypoints", f"in {image['file_name']}"
                )
            name = self._name(row, out)
            box, polygons = row.in_pixels(image["width"], image["height"])
            out.add_object(image, name, box, polygons)

    def _name(self, row: Row, out: Collector) -> str:
        """Return a row's class, by the list beside its file if there is one."""
        source, names = self._description.source, self._description.names
        own = self._own_lists.get(row.path.parent)
        listed, meant = own or (source, names)
        if not (name := meant.get(row.label)):
            cause = "its line there is blank" if name == "" else "it lists too few"
            raise row.error(f"class {row.label} has no name in {listed}: {cause}. Name it there.")
        if name not in self._numbers:
            raise row.error(
                f"class {row.label} is {name!r} in {listed}, which {source} does not list. Make "
                "the two lists agree, or remove the one that is out of date."
            )
        if names.get(row.label) != name:
            out.notes.add("boxes were named by their folder's own list", self.tree.name(listed))
        elif self._numbers[name] != row.label:
            out.notes.add("boxes joined an earlier class of the same name", repr(name))
        return name

    def _is_superseded(self, listed: dict[int, str]) -> bool:
        """Whether the description only extends a list or, if it is YAML, renames its classes."""
        names = self._description.names
        changed = [name for number, name in listed.items() if names.get(number) != name]
        known = set(map(fold, names.values()))
        moved = [
            n for n, c in listed.items() if fold(c) in known and fold(c) != fold(names.get(n, ""))
        ]
        is_renamed = is_yaml(self._description.source) and len(listed) == len(names) and not moved
        return not changed or is_renamed

    @cached_property
    def _numbers(self) -> dict[str, int]:
        """The first number of each name."""
        numbers: dict[str, int] = {}
        for number, name in self._description.names.items():
            numbers.setdefault(name, number)
        return numbers

    @cached_property
    def _own_lists(self) -> dict[Path, tuple[Path, dict[int, str]] | None]:
        """For each folder of labels, the nearest list of classes, unless the main one holds."""
        lists = {}
        for path in reversed(class_lists(self.tree)):
            names = dict(enumerate(read_class_list(path)))
            is_main = path.parent == self.folder or path == self._description.source
            lists[path.parent] = None if is_main or self._is_superseded(names) else (path, names)
        return {
            folder: next((lists[p] for p in (folder, *folder.parents) if p in lists), None)
            for folder in {path.parent for path in self._text_files}
        }


class YoloWithInnerList(Yolo):
    """labelImg's layout, whose list of classes lies among the labels."""

    @cached_property
    def sources(self) -> list[Path]:
        return list(filter(None, [self._labelled_source()]))


class YoloWithoutLabels(Yolo):
    """A description whose images have no labels yet, or lie in another folder."""

    @cached_property
    def sources(self) -> list[Path]:
        source = find_description(self.tree)
        return [source] if source and is_yaml(source) else []


def _mirrored(path: Path) -> Path:
    """The last folder named `images`, or Darknet's `JPEGImages`, becomes `labels`."""
    return Path(_LAST_IMAGE_FOLDER.sub(r"\1/labels\2", str(path)))
