"""Find the images that a COCO or CSV file lists."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from ..layout import fold, holds_masks, split_of
from ..notes import Notes
from ..tree import Tree

_USUAL_FOLDERS = ("{}", "images/{}", "images", ".", "{}/images", "JPEGImages")


@dataclass
class FoundImages:
    """A folder, and the name in it of each listed image.

    Attributes:
        missing: What to tell the user if some are not there.
    """

    place: Path
    names: list[str]
    missing: str | None = None

    def note_changes(self, stated: list[str], notes: Notes) -> None:
        """Count the images that are not where their names say."""
        for old, new in zip(stated, self.names, strict=True):
            if old != new:
                notes.add("images were found under another path", f"{old} as {new}")


def usual_places(tree: Tree, folder: Path, split_name: str, listing: Path) -> list[Path]:
    """Return the folders in which tools put the images of a split, and that of the listing."""
    # COCO keeps the images of test-dev with those of test.
    paths = (folder / form.format(split_name.replace("-dev", "")) for form in _USUAL_FOLDERS)
    places = filter(Path.is_dir, filter(None, map(tree.locate, paths)))
    return list(dict.fromkeys([*places, listing.parent]))


def find_images(tree: Tree, names: list[str], places: list[Path], split: str) -> FoundImages:
    """Return the first place that holds every image.

    Only if none holds them as they are named, the names are taken as those of another machine or
    of a web address. One rule must then find them all, so that a mask or another split's image
    cannot stand in for one that is missing.
    """
    for place in places:
        if all(os.path.isfile(os.path.join(place, name)) for name in names):
            return FoundImages(place, names)
    for form in _forms(names):
        for place in places:
            if found := _all_in(tree, place, form):
                return found
    missing = _fewest_missing(tree, names, places)
    if len(missing) == len(names) and (found := _elsewhere(tree, names, split)):
        return found
    message = (
        f"{len(missing)} of its {len(names)} images cannot be found, such as {missing[0]}. Add "
        "them, or remove them from the annotations."
    )
    return FoundImages(places[0], names, message)


def _elsewhere(tree: Tree, names: list[str], split: str) -> FoundImages | None:
    """Look in folders of any name, but not in those of masks or of another split."""
    paths = {tuple(tree.folders(image)) for image in tree.images}
    places = [
        tree.root.joinpath(*parts)
        for parts in sorted({path[:end] for path in paths for end in range(len(path) + 1)})
        if split_of(parts) in (None, split) and not any(map(holds_masks, parts))
    ]
    for form in _forms(names):
        rivals = [found for place in places if (found := _all_in(tree, place, form))]
        if len(rivals) > 1:
            rivals[0].missing = (
                f"its images could be those of {rivals[0].place} or of {rivals[1].place}. Name "
                "the right folder `images`."
            )
        if rivals:
            return rivals[0]
    return None


def _forms(names: list[str]) -> Iterator[list[str]]:
    """Yield the names with ever fewer of their first folders, as long as they stay distinct."""
    # Label Studio writes /data/local-files/?d=folder/my%20photo.png.
    decoded = [unquote(name.replace("?d=", "")) for name in names]
    for spelling in [names, decoded] if decoded != names else [names]:
        paths = [name.split("/") for name in spelling]
        for start in range(max(map(len, paths))):
            form = ["/".join(parts[min(start, len(parts) - 1) :]) for parts in paths]
            if len(set(form)) == len(set(names)):
                yield form


def _all_in(tree: Tree, place: Path, names: list[str]) -> FoundImages | None:
    found = []
    for name in names:
        path = tree.locate(os.path.join(place, name))
        if path is None or not path.is_file():
            return None
        found.append(os.path.relpath(path, place))
    return FoundImages(place, found) if len(set(found)) == len(set(names)) else None


def _fewest_missing(tree: Tree, names: list[str], places: list[Path]) -> list[str]:
    """Return the paths that are missing from the place that has most of the images."""
    present = {fold(file) for file in tree.files}
    attempts = (
        [path for name in form if fold(path := os.path.join(place, name)) not in present] or form
        for form in _forms(names)
        for place in places
    )
    return min(attempts, key=len)
