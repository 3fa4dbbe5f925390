"""Write files whole or not at all, and never over a file that this package did not write."""

import contextlib
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from .errors import InputError

LEDGER = ".matrixnets"
PARTIAL_MARK = ".matrixnets-partial"


@contextlib.contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of ``path`` if the block succeeds.

    Args:
        durable: Wait until the content is on the disk, so that it also survives a power cut.
    """
    # The suffix stays last, since some writers choose their format by it.
    partial = path.with_name(f".{path.name[:50]}.{os.getpid()}{PARTIAL_MARK}{path.suffix[:8]}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
        if durable:
            with partial.open("rb") as file:
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(partial)):
            error.filename = str(path)
        raise
    finally:
        partial.unlink(missing_ok=True)


def is_onnx(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".onnx"


class OutputFolder:
    """A folder that may also hold the user's files.

    A hidden ledger lists the name and checksum of all that was written through this class. Only
    such files are replaced. One that the user has edited since, such as a corrected label, is the
    user's. Names are relative, so the folder can be moved or copied.

    Args:
        option: The command-line option that chose the folder, for messages.
    """

    def __init__(self, root: str | Path, option: str = "--out") -> None:
        self.root = Path(root)
        self.option = option
        if self.root.exists() and not self.root.is_dir():
            raise InputError(f"{self.root} is a file, and {option} needs a folder")
        ledger = self.root / LEDGER
        self._entries = set(ledger.read_bytes().splitlines() if ledger.is_file() else ())

    def owns(self, name: str | Path) -> bool:
        """Whether this package wrote the file as it is now, or created the folder."""
        path = self.root / name
        if not self._entries or path.is_symlink() or not path.exists():
            return False
        return _entry(name, path) in self._entries

    def has_written(self, name: str | Path) -> bool:
        """Whether this package ever wrote to a name here, whatever the file holds now."""
        start = json.dumps([str(Path(name))])[:-1].encode()
        return any(entry.startswith(start) for entry in self._entries)

    def is_free(self, name: str | Path) -> bool:
        """Whether writing to a name would destroy nothing of the user's."""
        return not os.path.lexists(self.root / name) or self.owns(name)

    def require_free(self, names: Iterable[str | Path]) -> None:
        """Refuse, before any work is done, names that belong to the user's files."""
        for name in names:
            if not self.is_free(name):
                raise InputError(
                    f"{self.root / name} would be overwritten, but matrixnets did not write it, or "
                    f"it has been edited since. Move it, or pass another {self.option}."
                )

    @contextlib.contextmanager
    def writing(self, name: str | Path, durable: bool = True) -> Iterator[Path]:
        """Do what :func:`replacing` does, for a free name."""
        self.require_free([name])
        self.root.mkdir(parents=True, exist_ok=True)
        for folder in reversed(Path(name).parents):
            if not (self.root / folder).is_dir():
                (self.root / folder).mkdir(exist_ok=True)
                self.adopt(folder)
        with replacing(self.root / name, durable) as partial:
            yield partial
            # The entry comes first, so that a kill cannot leave a file that seems to be the user's.
            self._record(_entry(name, partial))

    def write_text(self, name: str | Path, text: str, durable: bool = True) -> None:
        with self.writing(name, durable) as partial:
            partial.write_text(text, "utf-8", errors="replace")

    def adopt(self, name: str | Path) -> None:
        """List a file or folder that this package has written by other means."""
        self._record(_entry(name, self.root / name))

    def _record(self, entry: bytes) -> None:
        if entry not in self._entries:
            with (self.root / LEDGER).open("ab") as ledger:
                # The line break leads, so that an entry cut short by a full disk spoils no other.
                ledger.write(b"\n" + entry)
            self._entries.add(entry)


def written_by_product(path: Path) -> bool:
    """Whether the ledger of some folder above a path lists it."""
    path = Path(os.path.abspath(path))
    folders = (parent for parent in path.parents if (parent / LEDGER).is_file())
    return any(OutputFolder(folder).owns(path.relative_to(folder)) for folder in folders)


def _entry(name: str | Path, content: Path) -> bytes:
    return json.dumps([str(Path(name)), *(() if content.is_dir() else _checksum(content))]).encode()


def _checksum(path: Path) -> tuple[int, int]:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
        return file.tell(), crc
