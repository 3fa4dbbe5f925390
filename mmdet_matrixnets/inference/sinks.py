"""Where ``predict`` puts its results: a COCO file, and pictures."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import cv2

from ..files import OutputFolder
from ..results import Detections, drawing, sheets
from .sources import is_video
from .video import measure_video, writing_video

PICTURES = "pictures"
_QUALITY = (cv2.IMWRITE_JPEG_QUALITY, 90)


class Sink(ExitStack):
    """Takes one image's detections at a time. Closing it completes its files."""

    def targets(self, name: str, path: Path, pages: int) -> list[str]:
        """Return what an input would be written to, so that conflicts show before any work."""
        return []

    def add(self, name: str, found: Detections) -> None:
        """Write the results for an input's image, page or frame."""
        raise NotImplementedError


class CocoWriter(Sink):
    """A COCO file, whose annotations are not held in memory."""

    def __init__(
        self, out: OutputFolder, file_name: str, categories: dict[str, Any], scores: bool = True
    ) -> None:
        super().__init__()
        self._out, self._file_name = out, file_name
        self._categories = [{"id": id_, "name": name} for name, id_ in categories.items()]
        self._scores = scores
        self._images: list[str] = []
        self._count = 0
        out.require_free([file_name])

    def __enter__(self) -> Self:
        partial = self.enter_context(self._out.writing(self._file_name))
        self._stream = self.enter_context(partial.open("w"))
        self._stream.write('{"annotations": [')
        self.callback(self._finish)
        return self

    def add(self, name: str, found: Detections) -> None:
        origin, image_id = found.origin, len(self._images) + 1
        image = {"id": image_id, "file_name": name, "width": origin.shape[1]}
        place = {"height": origin.shape[0], "page": origin.page, "frame": origin.frame}
        self._images.append(json.dumps(image | {k: v for k, v in place.items() if v is not None}))
        entries = found.to_coco(image_id)
        for id_, entry in enumerate(entries, self._count + 1):
            entry["id"] = id_
            if not self._scores:
                del entry["score"]
        if entries:
            self._stream.write(("," if self._count else "") + "\n" + json.dumps(entries)[1:-1])
        self._count += len(entries)

    def _finish(self) -> None:
        images, categories = ",\n".join(self._images), json.dumps(self._categories)
        self._stream.write(
            f'],\n"images": [{images}],\n"categories": {categories},\n"info": {{}}}}\n'
        )


class Pictures(Sink):
    """A drawing of each image, and an annotated copy of each video."""

    def __init__(self, out: OutputFolder, score_thr: float, frame_step: int) -> None:
        super().__init__()
        self._out, self._score_thr, self._frame_step = out, score_thr, frame_step
        self._video = self.enter_context(ExitStack())
        self._video_name: str | None = None

    def targets(self, name: str, path: Path, pages: int) -> list[str]:
        if is_video(path):
            return [_video_name(name)]
        return [_picture_name(name, page if pages > 1 else None) for page in range(pages)]

    def add(self, name: str, found: Detections) -> None:
        found, origin = found.filter(self._score_thr), found.origin
        if origin.frame is None or origin.path is None:
            scene = sheets.picture(origin.read(), found)
            with self._out.writing(_picture_name(name, origin.page), durable=False) as partial:
                partial.write_bytes(cv2.imencode(".jpg", scene, _QUALITY)[1].tobytes())
            return
        if name != self._video_name:
            self._video.close()
            partial = self._video.enter_context(self._out.writing(_video_name(name), durable=False))
            rate = measure_video(origin.path)[1] / self._frame_step
            self._write = self._video.enter_context(writing_video(partial, rate, origin.shape))
            self._video_name = name
        self._write(drawing.draw(origin.read(), found))


def _picture_name(name: str, page: int | None) -> str:
    return f"{PICTURES}/{drawing.picture_name(name if page is None else f'{name}.page{page + 1}')}"


def _video_name(name: str) -> str:
    return f"{PICTURES}/{name.removesuffix('.mp4')}.mp4"
