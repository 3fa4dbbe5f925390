"""Tell the kinds of JSON file apart without parsing them."""

import re
from pathlib import Path

from ..coco_file import is_unthresholded
from ..text_files import read_ascii, read_json

_FIRST_KEY = re.compile(
    rb'"(?:(?P<labelme>shapes"\s*:\s*\[|imageData"\s*:)|(?:images|annotations|categories)"\s*:\s*\[)'
)


def is_labelme(path: Path) -> bool:
    """Whether a key of labelme's comes before any of COCO's. The first bytes mostly show it."""
    key = _FIRST_KEY.search(read_ascii(path, 4096)) or _FIRST_KEY.search(read_ascii(path))
    return bool(key and key["labelme"])


def is_coco(path: Path) -> bool:
    """Tell a COCO file, even a broken one, from the notes and settings that tools leave."""
    return not is_labelme(path) and bool(re.search(rb'"images"\s*:\s*\[', read_ascii(path)))


def is_predictions(path: Path) -> bool:
    """Whether a COCO file is what a detector found, before any threshold."""
    if path.name == "predictions.json":
        return True
    return b'"score"' in read_ascii(path) and is_unthresholded(read_json(path))
