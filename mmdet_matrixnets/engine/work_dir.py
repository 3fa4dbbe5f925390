"""A run's work directory: which files in it are the product's, and who may write there."""

import fcntl
import json
import shutil
from pathlib import Path
from typing import IO

from ..checkpoints.reading import numbered_checkpoints, read_checkpoint
from ..errors import InputError
from ..files import PARTIAL_MARK, OutputFolder

BEST, METRICS, HISTORY = "best.pth", "metrics.json", "history.json"
REPORT, REVIEW, POINTER = "report.html", "review.csv", "last_checkpoint"
RESULTS = (BEST, METRICS, HISTORY, REPORT, REVIEW)
_LOCK = ".lock"


def holds_run(folder: Path) -> bool:
    """Whether this package has trained in a folder."""
    try:
        history = json.loads((folder / HISTORY).read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(history, dict) and history.keys() >= {"losses", "validations", "best"}


class WorkDir(OutputFolder):
    """An :class:`OutputFolder` that also knows this package's checkpoints by their content."""

    def __init__(self, root: str | Path) -> None:
        super().__init__(root, "--work-dir")
        self._lock: IO | None = None

    def owns(self, name: str | Path) -> bool:
        path = self.root / name
        if path.suffix == ".pth" and path.is_file() and not path.is_symlink():
            try:
                return "format_version" in read_checkpoint(path)["meta"]
            except InputError:
                pass
        return super().owns(name)

    def claim(self) -> bool:
        """Lock the directory for one run, and tidy up. Return whether the system has locks."""
        self._lock, has_locks = (self.root / _LOCK).open("a"), True
        try:
            # Unlike flock's, this lock is not inherited by workers that outlive a killed run.
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another run is using {self.root}; pass another --work-dir") from None
        except OSError:
            has_locks = False
        for partial in self.root.glob(f".*{PARTIAL_MARK}*"):
            partial.unlink()
        if holds_run(self.root) and not self.has_written(HISTORY):
            # The run comes without its ledger, as one that was copied by its visible files does.
            for name in (HISTORY, METRICS, REPORT, POINTER):
                if (self.root / name).is_file():
                    self.adopt(name)
        return has_locks

    def release(self) -> None:
        if self._lock:
            self._lock.close()

    def earlier_results(self) -> list[str]:
        """Return the names of the product's checkpoints and results that are here."""
        templates = ("epoch_{}.pth", "iter_{}.pth")
        numbered = [p for each in templates for p in numbered_checkpoints(self.root, each).values()]
        names = [path.name for path in (*numbered, *self.root.glob("best_*_[0-9]*.pth"))]
        return list(filter(self.owns, [*names, *RESULTS, POINTER]))

    def move_aside(self, names: list[str], timestamp: str) -> Path:
        """Move files into a new folder, and return it."""
        aside = self.root / f"before_{timestamp}"
        while aside.exists():
            aside = aside.with_name(f"{aside.name}_")
        aside.mkdir()
        for name in names:
            (self.root / name).rename(aside / name)
        return aside

    def copy_in(self, path: Path) -> None:
        with self.writing(path.name) as partial:
            shutil.copyfile(path, partial)

    def write_json(self, name: str, content: object, indent: int | None = None) -> None:
        self.write_text(name, json.dumps(content, indent=indent) + "\n")
