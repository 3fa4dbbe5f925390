"""Run a detector over many files, holding only a few images at a time."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ..datasets.images import count_pages, list_files
from ..errors import InputError, printable
from ..files import OutputFolder
from ..progress import ProgressBar
from ..results import Detections
from ..results.origin import Origin
from .background import read_ahead, write_behind
from .sinks import PICTURES, Sink
from .sources import INPUT_SUFFIXES, is_video, read_file
from .video import measure_video


def name_files(inputs: Sequence[Path], out: OutputFolder) -> dict[str, Path]:
    """Name each file by its path from the deepest folder that holds all inputs.

    What an earlier run wrote into ``out`` is left out of a folder of the user's.
    """
    paths: list[Path] = []
    sources = [Path(os.path.abspath(source)) for source in inputs]
    root = out.root.resolve()

    def is_output(path: Path) -> bool:
        real = path.resolve()
        return real.is_relative_to(root) and out.owns(real.relative_to(root))

    for source in sources:
        if source.resolve().is_relative_to(root / PICTURES):
            raise InputError(f"{source} is where the pictures would be written; pass another --out")
        found = list_files(source, INPUT_SUFFIXES) if source.is_dir() else [source]
        paths += found if is_output(source) else [path for path in found if not is_output(path)]
    if not any(path.exists() for path in paths):
        raise InputError(f"found no images or videos in {', '.join(map(str, inputs))}")
    common = os.path.commonpath([s if s.is_dir() else s.parent for s in sources])
    return {os.path.relpath(path, common): path for path in paths}


def predict_files(
    detect: Callable[[Origin], Detections],
    files: dict[str, Path],
    out: OutputFolder,
    sinks: Sequence[Sink],
    pixel_range: Sequence[float] | None = None,
    frame_step: int = 1,
) -> list[InputError]:
    """Give each image's detections to every sink, and return the files that could not be read.

    A run that fails or is interrupted still leaves valid files of what it had done.
    """
    total = _check_targets(files, out, sinks, frame_step)
    failures: list[InputError] = []

    def write(name: str, found: Detections) -> None:
        for sink in sinks:
            sink.add(name, found)

    stack = contextlib.ExitStack()
    try:
        for sink in sinks:
            stack.enter_context(sink)
        with (
            write_behind(write) as submit,
            ProgressBar(total=total, unit="image", mininterval=0.5, disable=None) as bar,
            contextlib.closing(read_ahead(_read(files, pixel_range, frame_step))) as images,
        ):
            for name, image in images:
                if isinstance(image, InputError):
                    failures.append(image)
                    bar.write(f"Skipped: {printable(image)}", sys.stderr)
                else:
                    submit(name, detect(image))
                bar.update()
    finally:
        stack.close()  # The sinks are not told of an error, and so complete their files.
    return failures


def _check_targets(
    files: dict[str, Path], out: OutputFolder, sinks: Sequence[Sink], frame_step: int
) -> int:
    """Refuse to overwrite a file of the user's. Return about how many images there are."""
    total = 0
    for name, path in files.items():
        pages = 1
        if path.suffix.lower() in (".tif", ".tiff"):
            with contextlib.suppress(InputError):  # It is reported when its turn comes.
                pages = count_pages(path)
        total += -(measure_video(path)[0] // -frame_step) if is_video(path) else pages
        for sink in sinks:
            out.require_free(sink.targets(name, path, pages))
    return total


def _read(
    files: dict[str, Path], pixel_range: Sequence[float] | None, frame_step: int
) -> Iterator[tuple[str, Origin | InputError]]:
    for name, path in files.items():
        try:
            for origin in read_file(path, pixel_range, frame_step):
                yield name, origin
        except InputError as error:
            yield name, InputError(str(error))  # Its traceback would keep the image's buffers.
