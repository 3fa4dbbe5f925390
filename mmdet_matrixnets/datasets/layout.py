"""What the names of files and folders say: the split, and the kind of content."""

import re
import unicodedata
from collections.abc import Sequence

SPLIT_NAMES = {
    "train": ("train", "train2017", "training"),
    "val": ("val", "valid", "val2017", "validation"),
    "test": ("test", "test-dev2017", "test2017"),
}
SPLIT_OF = {name: split for split, names in SPLIT_NAMES.items() for name in names}
_IMAGE_FOLDER = re.compile(r"(jpe?g|png)?(images?|imgs?)")
_LABEL_FOLDER = re.compile(r"labels?|annotations?|anns?|xmls?|jsons?")
_MASK_FOLDER = re.compile(
    r"(.*[_ -]|ped|instance)?masks?|instances?|segmentations?(object|class)?(png)?|gt"
    r"|ground[_ -]?truth"
)


def fold(name: str) -> str:
    """Return a name as Windows and macOS compare it: in one letter case and Unicode form."""
    return unicodedata.normalize("NFC", name).casefold()


def holds_masks(folder: str) -> bool:
    """Whether a folder's name says that the PNG files in it are labels, and not pictures."""
    return bool(_MASK_FOLDER.fullmatch(fold(folder)) or _LABEL_FOLDER.fullmatch(fold(folder)))


def names_content(folder: str) -> bool:
    """Whether a folder's name only says what kind of file it holds, as `images` does."""
    return bool(_IMAGE_FOLDER.fullmatch(fold(folder))) or holds_masks(folder)


def split_of(folders: Sequence[str]) -> str | None:
    """Return the split of `train/...` or `images/train/...`. Deeper, `train` may be a class."""
    for folder in folders:
        if not names_content(folder):
            return SPLIT_OF.get(fold(folder))
    return None
