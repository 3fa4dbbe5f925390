"""A trained model, ready for images."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..compat.imports import importing_the_stack
from ..errors import InputError
from ..files import OutputFolder, is_onnx
from ..inference.batch_prediction import name_files, predict_files
from ..inference.label_folder import LabelFolder
from ..inference.runtimes import check_runtime
from ..inference.selection import Classes, Selection
from ..inference.sinks import CocoWriter, Pictures, Sink
from ..inference.sources import as_image, read_source
from ..results import Detections
from ..results.drawing import DEFAULT_SCORE_THR
from ..results.origin import Origin

if TYPE_CHECKING:
    import torch

    from ..inference.exported import ExportedNetwork
    from ..inference.network import Network

_IMAGES_AT_ONCE = 16


class Detector:
    """Load a checkpoint, without running code from it, and detect objects.

    Args:
        checkpoint: A file or a URL, or an exported ``.onnx`` file, which runs without PyTorch.
        config: Only for a checkpoint that carries none, or whose parts need importing.
        device: The GPU if there is one, by default.
        amp: Use bfloat16 on a device that has it, or fp16 on an older GPU.
        scale: Resize every image by this factor, in place of the checkpoint's rule.
        runtime: What runs an exported file on the CPU: "onnxruntime" by default, or "openvino".

    Attributes:
        classes: The name of each label.
        category_ids: The id that the training data gave each label.
        score_thr: The threshold with the best F1 in validation, if the checkpoint has one.
        pixel_range: The values of a deep image that become black and white, if training had any.
        model: MMDetection's detector in evaluation mode, or None for an exported file.
    """

    def __init__(
        self,
        checkpoint: str | Path,
        config: str | Path | None = None,
        device: "str | torch.device | None" = None,
        amp: bool = False,
        scale: float | None = None,
        runtime: str | None = None,
    ) -> None:
        if not isinstance(checkpoint, str | os.PathLike):
            raise InputError(
                f"a checkpoint is a path or a URL, and not {type(checkpoint).__name__}"
            )
        network = self.network = _open(checkpoint, config, device, amp, scale, runtime)
        self.classes, self.category_ids = network.classes, network.category_ids
        self.score_thr, self.pixel_range = network.score_thr, network.pixel_range
        self.model, self.device = network.model, network.device

    def __call__(
        self,
        image: Any,
        score_thr: float | None = None,
        *,
        classes: Classes = None,
        iou: float | None = None,
        agnostic: bool = False,
    ) -> Any:
        """Return an image's :class:`Detections`, or a list of them for a list or a 4-D batch.

        Args:
            image: A path; a PIL image; an (H, W) or (H, W, 3) array of any depth, in OpenCV's BGR
                order; or a (C, H, W) RGB tensor of integers, or of floats from 0 to 1.
            score_thr: The least score to return. By default it is ``self.score_thr``, or else 0.
            classes: The names or labels to keep.
            iou: Use ordinary NMS at this IoU, in place of the model's own suppression.
            agnostic: Let a box also suppress those of other classes, at ``iou`` or else at 0.5.
        """
        selection = self._selection(score_thr, classes, iou, agnostic)
        if not (isinstance(image, list | tuple) or getattr(image, "ndim", None) == 4):
            return self._detect([as_image(image, self.pixel_range)], selection)[0]
        results: list[Detections] = []
        for part in batched(image, getattr(self.network, "batch", None) or _IMAGES_AT_ONCE):
            origins = [as_image(each, self.pixel_range) for each in part]
            results += map(_without_file_pixels, self._detect(origins, selection))
        return results

    def stream(
        self,
        source: Any,
        score_thr: float | None = None,
        *,
        classes: Classes = None,
        iou: float | None = None,
        agnostic: bool = False,
        frame_step: int = 1,
    ) -> Iterator[Detections]:
        """Yield the detections of one image, page or frame at a time. ``origin`` says which.

        Args:
            source: A folder, a video, a TIFF with pages, a camera's number, a stream's URL, or any
                iterable of images.
            frame_step: Take only every so many frames.
        """
        selection = self._selection(score_thr, classes, iou, agnostic)
        origins = read_source(source, self.pixel_range, _checked_step(frame_step))
        return (self._detect([origin], selection)[0] for origin in origins)

    def predict(
        self,
        inputs: str | Path | Iterable[str | Path],
        out: str | Path,
        score_thr: float | None = None,
        pictures: bool = True,
        *,
        format: str | None = None,
        classes: Classes = None,
        iou: float | None = None,
        agnostic: bool = False,
        frame_step: int = 1,
    ) -> list[InputError]:
        """Write ``predictions.json`` and pictures for images, videos and folders, as the command.

        Args:
            score_thr: The least score in pictures and labels; ``self.score_thr`` by default, or
                else 0.3. The JSON file has every detection.
            format: Also write labels with their images: "yolo", "yolo-obb", "voc", "labelme", "csv"
                or "coco".

        Returns:
            One error for each file that could not be read, and was left out.
        """
        if score_thr is None:
            score_thr = DEFAULT_SCORE_THR if self.score_thr is None else self.score_thr
        selection = dataclasses.replace(
            self._selection(score_thr, classes, iou, agnostic), score_thr=0
        )
        folder, frame_step = OutputFolder(out), _checked_step(frame_step)
        is_one = isinstance(inputs, str | os.PathLike) or not isinstance(inputs, Iterable)
        sources: list[Any] = [inputs] if is_one else list(inputs)  # type: ignore[arg-type]
        if not all(isinstance(source, str | os.PathLike) for source in sources):
            raise InputError("predict takes paths; call the detector itself on other images")
        files = name_files(list(map(Path, sources)), folder)
        categories = dict(zip(self.classes, self.category_ids, strict=True))
        sinks: list[Sink] = [CocoWriter(folder, "predictions.json", categories)]
        if pictures:
            sinks.append(Pictures(folder, score_thr, frame_step))
        if format:
            sinks.append(LabelFolder(folder, format, categories, score_thr, files))

        def detect(origin: Origin) -> Detections:
            return self._detect([origin], selection)[0]

        return predict_files(detect, files, folder, sinks, self.pixel_range, frame_step)

    def _selection(
        self, score_thr: float | None, classes: Classes, iou: float | None, agnostic: bool
    ) -> Selection:
        score_thr = (self.score_thr or 0.0) if score_thr is None else score_thr
        return Selection.of(self.classes, score_thr, classes, iou, agnostic)

    def _detect(self, origins: Sequence[Origin], selection: Selection) -> list[Detections]:
        results = []
        outputs = self.network([origin.read() for origin in origins], selection)
        for origin, (boxes, scores, labels, masks) in zip(origins, outputs, strict=True):
            rows = selection.rows(boxes, scores, labels)
            kept = boxes[rows], scores[rows], labels[rows], None if masks is None else masks[rows]
            results.append(Detections.of_arrays(*kept, self.classes, self.category_ids, origin))
        return results


def _open(
    source: str | Path,
    config: str | Path | None,
    device: "str | torch.device | None",
    amp: bool,
    scale: float | None,
    runtime: str | None,
) -> "Network | ExportedNetwork":
    """Import only what the kind of file needs."""
    check_runtime(runtime, source)
    if is_onnx(source):
        if config or str(device or "cpu") != "cpu":
            raise InputError("an exported file takes no config, and runs on the CPU")
        from ..inference.exported import ExportedNetwork, read_export

        return ExportedNetwork(read_export(source), runtime, amp, scale)
    with importing_the_stack():
        from ..inference.network import Network

    return Network(source, config, device, amp, scale)


def _without_file_pixels(found: Detections) -> Detections:
    """A long list of files must not stay in memory; ``plot`` reads one again."""
    if found.origin.path:
        found.origin = found.origin._replace(pixels=None)
    return found


def _checked_step(frame_step: int) -> int:
    if not (isinstance(frame_step, int) and frame_step > 0):
        raise InputError(f"--frame-step must be at least 1, got {frame_step!r}")
    return frame_step
