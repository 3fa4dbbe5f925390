"""A trained YOLO model in PyTorch, or exported and run as our own graphs are.

Ultralytics is no dependency of this project; see ``yolo_peer``.
"""

import logging
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

import cv2
import numpy as np
import onnx
import torch
from torchvision.ops import batched_nms, box_convert
from ultralytics import YOLO
from ultralytics.nn.tasks import DetectionModel

from mmdet_matrixnets.export.quantization import in_8_bits
from mmdet_matrixnets.inference.runtimes import Session, open_session
from mmdet_matrixnets.results import Detections
from mmdet_matrixnets.results.origin import Origin

# Its defaults for prediction, and its threshold for validation.
_SCORE_THR, _IOU, _MOST_BOXES, _LEAST_SCORE = 0.25, 0.7, 300, 0.001
_STRIDE, _GREY = 32, (114, 114, 114)


class Yolo:
    """A model that takes pictures with a longer side of ``side``.

    Attributes:
        ap: Its AP, if that was measured earlier and the weights here are random.
    """

    def __init__(self, checkpoint: Path, name: str, side: int, ap: float | None = None) -> None:
        logging.getLogger("ultralytics").setLevel(logging.ERROR)
        self.model, self.side, self.ap = YOLO(checkpoint), side, ap
        self.name = Path(name).stem.replace("yolo", "YOLO")
        self.classes = list(self.model.names.values())

    @classmethod
    def trained(cls, checkpoint: Path, scratch: Path) -> "Yolo":
        """Open a copy of a checkpoint of ``yolo_peer``, since exports are written beside it."""
        copy = shutil.copy(checkpoint, Path(mkdtemp(dir=scratch), "trained.pt"))
        settings = YOLO(copy).ckpt["train_args"]
        return cls(copy, settings["model"], settings["imgsz"])

    @classmethod
    def untrained(cls, config: str, side: int, ap: float, classes: int, scratch: Path) -> "Yolo":
        """Random weights take as long as trained ones, and leave NMS nothing to do."""
        model, path = YOLO(config), Path(mkdtemp(dir=scratch), "untrained.pt")
        settings, model.model = model.model.args, DetectionModel(config, nc=classes, verbose=False)
        model.model.args, model.model.task = settings, "detect"
        model.save(path)
        return cls(path, config, side, ap)

    def in_pytorch(self, shape: Sequence[int]) -> Callable:
        """Return its own ``predict``, which has been set up, for pictures of a (height, width)."""
        threads = torch.get_num_threads()
        predict = partial(self.model.predict, imgsz=max(shape), device="cpu", verbose=False)
        predict(np.zeros((*shape, 3), np.uint8))
        torch.set_num_threads(threads)  # It has chosen its own number.
        return predict

    def graph(self, shape: Sequence[int] | None = None) -> onnx.ModelProto:
        """Export it for one (height, width), or for any."""
        threads = torch.get_num_threads()
        size = {"imgsz": list(shape)} if shape else {"dynamic": True}
        path = self.model.export(format="onnx", simplify=False, device="cpu", **size)
        torch.set_num_threads(threads)
        return onnx.load(path)

    def quantized(self, graph: onnx.ModelProto, pictures: Sequence[np.ndarray]) -> onnx.ModelProto:
        return in_8_bits(graph, (_inputs(picture, self.side) for picture in pictures))

    def detector(
        self, graph: onnx.ModelProto, runtime: str, amp: bool = False, side: int | None = None
    ) -> Callable:
        session = open_session(graph.SerializeToString(), runtime, amp)
        return partial(self._detect, session, side or self.side)

    def _detect(
        self, session: Session, side: int, picture: np.ndarray, score_thr: float = _SCORE_THR
    ) -> Detections:
        (rows,), score_thr = session(_inputs(picture, side))[0], max(score_thr, _LEAST_SCORE)
        if rows.shape[1] == 6 and len(rows) <= _MOST_BOXES:  # This model needs no NMS.
            rows = rows[rows[:, 4] > score_thr]
            boxes, scores, labels = rows[:, :4], rows[:, 4], rows[:, 5].astype(int)
        else:
            rows = torch.from_numpy(rows[:, rows[4:].max(0) > score_thr].T)
            boxes, (scores, labels) = box_convert(rows[:, :4], "cxcywh", "xyxy"), rows[:, 4:].max(1)
            kept = batched_nms(boxes, scores, labels, _IOU)[:_MOST_BOXES]
            boxes, scores, labels = (field[kept].numpy() for field in (boxes, scores, labels))
        shape = picture.shape[:2]
        boxes = (boxes * (max(shape) / side)).clip(0, shape[::-1] * 2)
        ids = range(len(self.classes))
        return Detections.of_arrays(boxes, scores, labels, None, self.classes, ids, Origin(shape))


def _inputs(picture: np.ndarray, side: int) -> dict[str, np.ndarray]:
    """Scale a picture's longer side, and pad it no more than the stride needs."""
    if (factor := side / max(picture.shape[:2])) != 1:
        picture = cv2.resize(picture, None, fx=factor, fy=factor)
    below, right = (-length % _STRIDE for length in picture.shape[:2])
    padded = cv2.copyMakeBorder(picture, 0, below, 0, right, cv2.BORDER_CONSTANT, value=_GREY)
    planes = np.stack(cv2.split(padded)[::-1])[None]
    return {"images": np.multiply(planes, 1 / 255, dtype=np.float32)}
