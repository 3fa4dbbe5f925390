"""The files of a user's folder, without what this package's commands left among them."""

import contextlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from ..files import LEDGER
from .images import SUFFIXES
from .layout import SPLIT_OF, fold, names_content, split_of

# What a run writes, which lies among the user's own annotations if the data is its work directory.
_RUN_FILE = re.compile(r"annotations/[a-z]+_[0-9a-f]{12}(\.json|/.*)")
_DATA_SET_FILES = ("data.yaml", "classes.txt", "labels.txt", "labels.csv", "annotations.json")


class Tree:
    """The visible files in and below a folder, which are listed once and only when needed.

    Paths are absolute. Links to folders are followed, and keep their own names.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self._prefix = os.path.join(root, "")
        self._folders: dict[str, list[str]] = {}
        self._entries: dict[str, dict[str, list[str]]] = {}

    @property
    def files(self) -> list[str]:
        """Every file that may be data, sorted by its path's parts."""
        return self._listing[0]

    @property
    def outputs(self) -> list[str]:
        """The files that are passed over because a command of this package wrote them."""
        return self._listing[1]

    @cached_property
    def images(self) -> list[Path]:
        """The files that can be read as images."""
        return self.below(self.root, SUFFIXES)

    def below(self, folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
        """Return the files with these suffixes, in any case, in and below any folder."""
        prefix = os.path.join(folder, "")
        files = [file for file in self.files if file.startswith(prefix)]
        if not files and folder != self.root:
            files = Tree(folder).files
        return [Path(file) for file in files if file.lower().endswith(suffixes)]

    def within(self, folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
        """Return the files with these suffixes that lie in the folder itself."""
        return [path for path in self.below(folder, suffixes) if path.parent == folder]

    def locate(self, path: str | Path) -> Path | None:
        """Return a path that exists, as it is given or else in another letter case."""
        found = next(self._spellings(os.fspath(path)), None)
        return Path(found) if found else None

    def name(self, path: str | Path) -> str:
        """Return a path from the root."""
        path = os.fspath(path)
        inside = path.startswith(self._prefix)
        return path[len(self._prefix) :] if inside else os.path.relpath(path, self.root)

    def folders(self, path: str | Path) -> list[str]:
        """Return the names of the folders between the root and a file."""
        return self.name(path).split("/")[:-1]

    def split_of(self, path: str | Path) -> str | None:
        """Return the split that a file's folders name."""
        return split_of(self.folders(path))

    def _spellings(self, path: str) -> Iterator[str]:
        """Yield the existing paths that differ from one by case at most; the same one first."""
        if os.path.exists(path):
            yield path
        parent, name = os.path.split(path)
        # The bound keeps a line of nothing but folders from exhausting the stack.
        if name and path.count("/") < 200:
            if parent not in self._folders:
                self._folders[parent] = list(dict.fromkeys(self._spellings(parent)))
            for folder in self._folders[parent]:
                names = [name] if name in (".", "..") else self._names(folder).get(fold(name), ())
                yield from (os.path.join(folder, each) for each in names)

    def _names(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._entries:
            self._entries[folder] = defaultdict(list)
            with contextlib.suppress(OSError):
                for name in sorted(os.listdir(folder)):
                    self._entries[folder][fold(name)].append(name)
        return self._entries[folder]

    @cached_property
    def _listing(self) -> tuple[list[str], list[str]]:
        files, ledgers = _walk(str(self.root))
        files.sort(key=lambda file: file.replace("/", "\0"))
        outputs: set[str] = set()
        for folder in ledgers:
            is_data = folder == str(self.root) or fold(self.name(folder)) in SPLIT_OF
            outputs.update(_outputs(folder, files, is_data))
        return [file for file in files if file not in outputs], sorted(outputs)


def _walk(root: str) -> tuple[list[str], list[str]]:
    """Return the files below a folder, and the folders that hold a ledger."""
    files, ledgers = [], []
    above: dict[str, set[Path]] = {}
    for parent, folders, names in os.walk(root, followlinks=True):
        chain = above[parent] = above.get(os.path.dirname(parent), set()) | {Path(parent).resolve()}
        if LEDGER in names:
            ledgers.append(parent)
        folders[:] = [name for name in folders if _is_entered(Path(parent, name), chain)]
        # macOS leaves a hidden twin of each file in its archives.
        files += [f"{parent}/{name}" for name in names if name[0] != "."]
    return files, ledgers


def _is_entered(folder: Path, chain: set[Path]) -> bool:
    if folder.name[0] == "." or folder.name == "work_dirs":
        return False
    if not folder.is_symlink():
        return True
    target = Path(os.path.realpath(folder))
    return not any(visited.is_relative_to(target) for visited in chain)


def _outputs(folder: str, files: list[str], is_data: bool) -> Iterator[str]:
    """Yield the files of a folder's ledger that are not part of the data.

    Labels that ``predict`` wrote beside the user's images are data. So is a whole data set that it
    wrote, if the folder was given as the data or as one of its splits.
    """
    listed = _listed(Path(folder, LEDGER))
    names = [file[len(folder) + 1 :] for file in files if file.startswith(f"{folder}/")]
    written = {name for name in names if name in listed or name.partition("/")[0] in listed}
    labels = {_stem(name) for name in names if name.endswith(".json")}
    images = {
        _stem(name)
        for name in names
        if name.lower().endswith(SUFFIXES) and (is_data or name not in written)
    }
    for name in written:
        top, is_folder, _ = name.partition("/")
        is_part = names_content(top) if is_folder else top in (*_DATA_SET_FILES, "predictions.json")
        is_pair = _stem(name) in labels and _stem(name) in images
        if not ((is_data and is_part) or is_pair) or (name in listed and _RUN_FILE.fullmatch(name)):
            yield f"{folder}/{name}"


def _listed(ledger: Path) -> set[str]:
    """Return a ledger's names. Its checksums do not matter: an edited report is still no label."""
    names = set()
    for line in ledger.read_bytes().splitlines():
        with contextlib.suppress(ValueError):
            names.add(json.loads(line)[0])
    return names


def _stem(name: str) -> str:
    return name.rpartition(".")[0]
