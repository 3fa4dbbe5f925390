"""Turn whatever the user has into images: files, pages, frames, arrays and tensors."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..datasets import images
from ..errors import InputError
from ..results.origin import Origin
from .video import VIDEO_SUFFIXES, read_frames

# Those that cannot be read are listed so that they are reported, and not passed over in silence.
INPUT_SUFFIXES = images.SUFFIXES + images.UNSUPPORTED_SUFFIXES + VIDEO_SUFFIXES
type _Range = Sequence[float] | None


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def as_image(source: Any, pixel_range: _Range) -> Origin:
    """Read one image from a path, a PIL image, a BGR or grey array, or a (C, H, W) RGB tensor."""
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if path.is_dir() or is_video(path) or images.count_pages(path) > 1:
            raise InputError(f"{path} holds more than one image; pass it to detector.stream()")
        return _origin(images.read_image(path, pixel_range), path, pixel_range)
    if isinstance(source, Image.Image):
        pixels = images.pixels_of(source)
    elif isinstance(source, np.ndarray):
        pixels = source
    elif hasattr(source, "detach"):
        pixels = _pixels_of_tensor(source)
    else:
        raise InputError(
            "an image must be a path, a PIL image, an array or a tensor, and not "
            f"{type(source).__name__}"
        )
    if pixels.shape[2:] == (4,):
        raise InputError("an array's fourth band may or may not be alpha; pass array[..., :3]")
    if pixels.ndim in (2, 3) and pixels.shape[2:] in ((), (1,), (3,)):
        images.check_size("the image", *pixels.shape[1::-1])
    return _origin(images.to_bytes(pixels, pixel_range))


def read_file(path: Path, pixel_range: _Range, frame_step: int = 1) -> Iterator[Origin]:
    """Yield a file's image, each page of a TIFF, or the frames of a video."""
    if is_video(path):
        for number, frame in read_frames(path, frame_step):
            yield _origin(frame, path)._replace(frame=number)
        return
    pages = images.count_pages(path)
    for page in range(pages):
        origin = _origin(images.read_image(path, pixel_range, page), path, pixel_range)
        yield origin._replace(page=page) if pages > 1 else origin


def read_source(source: Any, pixel_range: _Range, frame_step: int = 1) -> Iterator[Origin]:
    """Yield the images of a folder, a file, a camera's number, a stream's URL or an iterable."""
    if type(source) is int or (isinstance(source, str) and "://" in source):
        for number, frame in read_frames(source, frame_step):
            yield _origin(frame)._replace(frame=number)
    elif isinstance(source, str | os.PathLike):
        path = Path(source)
        paths = images.list_files(path, INPUT_SUFFIXES) if path.is_dir() else [path]
        if not paths:
            raise InputError(f"found no images or videos in {path}")
        for each in paths:
            yield from read_file(each, pixel_range, frame_step)
    elif not isinstance(source, Iterable) or getattr(source, "ndim", 4) < 4:
        yield as_image(source, pixel_range)
    else:
        for each in source:
            if isinstance(each, str | os.PathLike):
                yield from read_source(each, pixel_range, frame_step)
            else:
                yield as_image(each, pixel_range)


def _origin(pixels: np.ndarray, path: Path | None = None, pixel_range: _Range = None) -> Origin:
    return Origin(pixels.shape[:2], path, pixels=pixels, pixel_range=pixel_range)


def _pixels_of_tensor(tensor: Any) -> np.ndarray:
    """Follow torchvision: channels come first and are RGB, and floats run from 0 to 1."""
    tensor = tensor.detach().cpu()
    tensor = tensor[None] if tensor.ndim == 2 else tensor
    if tensor.ndim != 3 or len(tensor) not in (1, 3):
        raise InputError(
            f"a tensor must be (C, H, W) with 1 or 3 channels, not {tuple(tensor.shape)}"
        )
    if tensor.is_floating_point():
        # Resizing may overshoot a little. A normalised tensor, or one up to 255, goes far beyond.
        if not ((tensor >= -0.25) & (tensor <= 1.25)).all():
            raise InputError("a float tensor must hold values from 0 to 1, without normalisation")
        tensor = (tensor.float() * 255).round().clamp(0, 255).byte()
    return tensor.permute(1, 2, 0).numpy()[..., ::-1]
