"""Read and write videos, through OpenCV."""

import contextlib
import errno
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

import cv2
import numpy as np

from ..datasets.images import check_size
from ..errors import InputError

VIDEO_SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".mts")
_USUAL_RATE = 25.0


def read_frames(source: Path | str | int, step: int = 1) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the number and the upright BGR bytes of every ``step``-th frame.

    Args:
        source: A file, a stream's URL, or a camera's number.

    Raises:
        InputError: If there is no frame or, after the last one, if a file is cut short.
    """
    name = f"camera {source}" if isinstance(source, int) else source
    with _opened(source) as video:
        seconds = 0.0
        for number in count():
            if not video.grab():
                break
            seconds = video.get(cv2.CAP_PROP_POS_MSEC) / 1000
            if number % step == 0 and (frame := video.retrieve()[1]) is not None:
                check_size(name, *frame.shape[1::-1])
                yield number, frame
        frames, rate = _length(video)
    if not number:
        raise InputError(f"{name} does not exist, or is not a video that can be read")
    # The stated length is only an estimate in some containers.
    if isinstance(source, Path) and max(number, seconds * rate) < 0.9 * frames - rate:
        raise InputError(f"{name} is damaged or cut short, after frame {number} of {frames}")


def measure_video(path: Path) -> tuple[int, float]:
    """Return about how many frames a file has, and how many in a second."""
    with _opened(path) as video:
        return _length(video)


@contextlib.contextmanager
def writing_video(path: Path, rate: float, shape: tuple[int, int]) -> Iterator[Callable]:
    """Yield a function that appends a frame of a (height, width) to an MP4 file."""
    height, width = (side + side % 2 for side in shape)  # The codec would drop an odd row.
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), rate, (width, height))
    if not writer.isOpened():
        raise InputError(f"a video of {width} x {height} cannot be written; pass --no-pictures")

    def write(frame: np.ndarray) -> None:
        writer.write(
            frame if frame.shape[:2] == (height, width) else cv2.resize(frame, (width, height))
        )

    try:
        yield write
    finally:
        writer.release()
    if not measure_video(path)[0]:  # OpenCV reports no error when it cannot write.
        raise OSError(errno.ENOSPC, "The video could not be written to its end")


@contextlib.contextmanager
def _opened(source: Path | str | int) -> Iterator[cv2.VideoCapture]:
    # A name that is not absolute could be taken for one of FFmpeg's protocols.
    video = cv2.VideoCapture(str(source.absolute()) if isinstance(source, Path) else source)  # type: ignore[arg-type]
    video.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    try:
        yield video
    finally:
        video.release()


def _length(video: cv2.VideoCapture) -> tuple[int, float]:
    rate = video.get(cv2.CAP_PROP_FPS)
    return max(int(video.get(cv2.CAP_PROP_FRAME_COUNT)), 0), rate if rate > 0 else _USUAL_RATE
