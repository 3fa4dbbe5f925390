"""Find a user's files in a folder."""

import os
from pathlib import Path

from ..files import written_by_product

SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff"),
    *(".webp", ".avif", ".gif", ".jp2", ".pgm", ".ppm"),
)
# Pictures that are not read, so that callers can count them instead of overlooking them.
UNSUPPORTED_SUFFIXES = (
    *(".heic", ".heif", ".hif", ".jxl", ".jxr", ".psd", ".tga", ".exr", ".hdr", ".dcm", ".fits"),
    *(".dng", ".raw", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".orf", ".raf", ".rw2"),
    *(".pef", ".srw", ".mpo", ".pbm", ".pnm", ".pfm", ".j2k", ".svs", ".ndpi", ".czi", ".nd2"),
)


def list_files(folder: Path, suffixes: tuple[str, ...] = SUFFIXES) -> list[Path]:
    """Return the files with these suffixes, in any case, in and below a folder, sorted.

    Hidden files and folders, ``work_dirs`` and the drawings of ``predict`` are left out.
    """
    found, seen = [], set()
    for parent, children, names in os.walk(folder, followlinks=True):
        seen.add(os.path.realpath(parent))
        children[:] = [
            name
            for name in children
            if _is_users(Path(parent, name)) and os.path.realpath(Path(parent, name)) not in seen
        ]
        # macOS leaves a hidden twin of each file in its archives.
        found += [Path(parent, n) for n in names if n[0] != "." and n.lower().endswith(suffixes)]
    return sorted(found)


def _is_users(folder: Path) -> bool:
    if folder.name == "pictures":
        return not written_by_product(folder)
    return folder.name[0] != "." and folder.name != "work_dirs"
