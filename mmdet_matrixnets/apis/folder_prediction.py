"""Run a detector over many files, holding one image at a time."""

import json
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..datasets.images import SUFFIXES, list_files, read_image
from ..errors import InputError, printable
from ..files import replacing
from .detections import Detections
from .drawing import draw_detections

# Listed so that they are reported, rather than passed over in silence.
_UNSUPPORTED = (".heic", ".heif", ".avif")


def predict_files(
    detect: Callable[[np.ndarray], Detections],
    categories: dict[str, Any],
    inputs: list[Path],
    out: Path,
    score_thr: float | None,
) -> list[InputError]:
    """Write a COCO file and, unless ``score_thr`` is None, pictures. Return the unreadable files.

    A run that fails or is interrupted still leaves a valid file of what it had done.
    """
    files = _name_files(inputs, out / "pictures")
    images: list[dict] = []
    failures: list[InputError] = []
    count, interruption, drawn = 0, None, None
    with (
        replacing(out / "predictions.json") as partial,
        partial.open("w") as stream,
        ThreadPoolExecutor(2) as pool,
    ):
        stream.write('{"annotations": [')
        try:
            pending = tqdm(
                _read_ahead(pool, files), total=len(files), unit="image", mininterval=0.5
            )
            for name, future in pending:
                try:
                    image = future.result()
                except InputError as error:
                    # Its traceback would keep the image's buffers.
                    failures.append(InputError(str(error)))
                    tqdm.write(f"Skipped: {printable(error)}", sys.stderr)
                    continue
                found, (height, width) = detect(image), image.shape[:2]
                images.append(
                    {"id": len(images) + 1, "file_name": name, "width": width, "height": height}
                )
                for entry in found.to_coco(len(images)):
                    count += 1
                    stream.write(
                        ("," if count > 1 else "") + "\n" + json.dumps({"id": count} | entry)
                    )
                if score_thr is not None:
                    if drawn:
                        drawn.result()
                    drawn = pool.submit(_save, image, found, score_thr, out / "pictures" / name)
            if drawn:
                drawn.result()
        except BaseException as error:
            interruption = error
        listed = [{"id": id_, "name": name} for name, id_ in categories.items()]
        stream.write(f'],\n"images": {json.dumps(images)},\n"categories": {json.dumps(listed)}}}\n')
    if interruption:
        raise interruption
    return failures


def _name_files(inputs: list[Path], pictures: Path) -> dict[str, Path]:
    """Name each image by its path from the deepest folder that holds all inputs."""
    paths: list[Path] = []
    target = pictures.resolve()
    sources = [Path(os.path.abspath(source)) for source in inputs]
    for source in sources:
        if source.resolve().is_relative_to(target):
            raise InputError(f"{source} is where the pictures would be written; pass another --out")
        found = list_files(source, SUFFIXES + _UNSUPPORTED) if source.is_dir() else [source]
        paths += [path for path in found if not path.resolve().is_relative_to(target)]
    if not any(path.exists() for path in paths):
        raise InputError(f"found no images in {', '.join(map(str, inputs))}")
    root = os.path.commonpath([source if source.is_dir() else source.parent for source in sources])
    return {os.path.relpath(path, root): path for path in paths}


def _read_ahead(pool: ThreadPoolExecutor, files: dict[str, Path]) -> Iterator[tuple[str, Future]]:
    """Decode the next image while this one is being worked on."""
    previous = None
    for name, path in files.items():
        current = name, pool.submit(read_image, path)
        if previous:
            yield previous
        previous = current
    if previous:
        yield previous


def _save(image: np.ndarray, found: Detections, score_thr: float, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name keeps its own suffix, so that a.png and a.jpg do not share a picture.
    target = path if path.suffix == ".jpg" else path.with_name(f"{path.name}.jpg")
    draw_detections(image, found, score_thr).save(target, quality=90)
