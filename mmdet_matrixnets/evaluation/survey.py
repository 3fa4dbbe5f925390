"""What the report needs to know of MMDetection's data sets."""

import os
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from filecmp import cmp
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary


class TrainingSurvey(NamedTuple):
    """Facts about a training set.

    Attributes:
        counts: The number of objects of each class.
        shared: The evaluated files that it also has, byte for byte.
    """

    counts: Counter[int]
    shared: list[str]


# A run describes many validations, and its data sets do not change between them.
_surveys: WeakKeyDictionary[Any, tuple[set[str], TrainingSurvey]] = WeakKeyDictionary()


def image_paths(dataset: Any) -> dict[Any, str]:
    """Return the path of each image id."""
    return {info["img_id"]: str(info["img_path"]) for info in _infos(dataset)}


def survey_training_set(training_set: Any, evaluated: set[str]) -> TrainingSurvey:
    """Count a training set's objects, and look in it for copies of some files."""
    if training_set not in _surveys or _surveys[training_set][0] != evaluated:
        counts: Counter[int] = Counter()
        paths = set()
        for info in _infos(training_set):
            paths.add(str(info["img_path"]))
            objects = info.get("instances", ())
            counts.update(each["bbox_label"] for each in objects if not each.get("ignore_flag"))
        _surveys[training_set] = evaluated, TrainingSurvey(counts, _copies(evaluated, paths))
    return _surveys[training_set][1]


def _infos(dataset: Any) -> Iterator[dict]:
    """Yield each image's entry once, however often a wrapper repeats it."""
    if hasattr(dataset, "dataset") or hasattr(dataset, "datasets"):
        for part in getattr(dataset, "datasets", None) or [dataset.dataset]:
            yield from _infos(part)
    else:
        yield from map(dataset.get_data_info, range(len(dataset)))


def _copies(paths: Iterable[str], others: Iterable[str]) -> list[str]:
    """Return the files that equal one of the others. Few are read, since few agree in size."""
    ours, theirs = _by_size(paths), _by_size(others)
    copies = []
    for size in ours.keys() & theirs.keys():
        alike = defaultdict(list)
        for other in theirs[size]:
            alike[_sample(other, size)].append(other)
        alike.pop(None, None)
        for path in ours[size]:
            if any(cmp(path, other, shallow=False) for other in alike[_sample(path, size)]):
                copies.append(path)
    return sorted(copies)


def _by_size(paths: Iterable[str]) -> dict[int, list[str]]:
    found = defaultdict(list)
    for path in filter(os.path.isfile, paths):
        found[os.path.getsize(path)].append(path)
    return found


def _sample(path: str, size: int) -> int | None:
    """Return a checksum of a file's middle, which tells apart uncompressed images of one size."""
    try:
        with open(path, "rb") as file:
            file.seek(size // 2)
            return zlib.crc32(file.read(1 << 14))
    except OSError:
        return None
