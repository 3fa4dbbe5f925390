"""What a detector found in one image."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from PIL import Image
from pycocotools import mask as mask_utils

from ..datasets.run_lengths import Patch, encode
from ..errors import InputError
from . import drawing, label_formats, masks, sheets
from .origin import Origin

if TYPE_CHECKING:
    import supervision


@dataclass(eq=False)
class Detections:
    """N objects, best first, in pixels of the upright image.

    An index, a slice, a list of indices or N booleans selects some of them, as new ``Detections``.

    Attributes:
        boxes: (N, 4), as (x1, y1, x2, y2).
        scores: (N,).
        labels: (N,) indices into the detector's ``classes``.
        names: The class of each object.
        category_ids: The id that the training data gave each object's class.
        run_lengths: Each object's mask in COCO's compressed form, or None without masks.
        origin: The image's size, and its file and frame if it has them.
    """

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    names: list[str]
    category_ids: list[Any]
    run_lengths: list[dict] | None = field(default=None, repr=False)
    origin: Origin = field(default_factory=Origin, repr=False)

    @classmethod
    def of_arrays(
        cls,
        boxes: np.ndarray,
        scores: np.ndarray,
        labels: np.ndarray,
        mask_arrays: np.ndarray | list[dict] | None,
        classes: Sequence[str],
        category_ids: Sequence,
        origin: Origin,
    ) -> Self:
        """Name and sort a model's output.

        Args:
            mask_arrays: (N, H, W) booleans over the image, (N, h, w) probabilities in each box, or
                run lengths.
        """
        if not isinstance(mask_arrays, np.ndarray):
            rles = mask_arrays
        elif mask_arrays.dtype.kind == "f":
            pairs = zip(mask_arrays, boxes.tolist(), strict=True)
            rles = [masks.paste(mask, box, origin.shape) for mask, box in pairs]
        else:
            patches = (Patch(mask != 0, 0, 0) for mask in mask_arrays)
            rles = [encode(patch, patch.pixels.shape) for patch in patches]
        names, ids = (
            [each[label] for label in labels.tolist()] for each in (classes, category_ids)
        )
        found = cls(boxes, scores, labels, names, ids, rles, origin)
        return found[np.argsort(-scores, kind="stable")]

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: Any) -> Self:
        rows = np.atleast_1d(np.arange(len(self))[which])
        chosen: dict[str, Any] = {
            name: value[rows] if isinstance(value, np.ndarray) else [value[row] for row in rows]
            for name in ("boxes", "scores", "labels", "names", "category_ids", "run_lengths")
            if (value := getattr(self, name)) is not None
        }
        return dataclasses.replace(self, **chosen)

    def __iter__(self) -> Iterator[Self]:
        return (self[row] for row in range(len(self)))

    def filter(
        self, score_thr: float = 0.0, classes: str | int | Iterable[str | int] | None = None
    ) -> Self:
        """Keep the objects that reach a score, and have one of some names or labels."""
        keep = self.scores >= score_thr
        if classes is not None:
            wanted = {classes} if isinstance(classes, str | int | np.integer) else set(classes)
            pairs = zip(self.names, self.labels.tolist(), strict=True)
            keep &= np.array([not wanted.isdisjoint(pair) for pair in pairs], bool)
        return self[keep]

    @cached_property
    def masks(self) -> np.ndarray | None:
        """(N, H, W) booleans, or None without masks. This takes a byte per pixel and object."""
        if self.run_lengths is None:
            return None
        dense = np.zeros((len(self), *self.origin.shape), bool)
        for mask, rle in zip(dense, self.run_lengths, strict=True):
            mask[:] = mask_utils.decode(rle)
        return dense

    @cached_property
    def rotated_boxes(self) -> np.ndarray | None:
        """(N, 5) the tightest rectangle around each mask, or None without masks.

        The columns are the centre's x and y, the length, the width and the angle of the long side,
        in degrees from -90 up to 90, clockwise from the x axis.
        """
        if self.run_lengths is None:
            return None
        rows = map(masks.rotated_box, self.run_lengths, self.boxes.tolist())
        return np.array(list(rows), np.float32).reshape(-1, 5)

    def plot(self, image: np.ndarray | None = None, *, full_size: bool = False) -> Image.Image:
        """Draw the objects on their image, or on other BGR bytes of its size.

        Args:
            full_size: Keep the size of a large image. By default it is shown as an overview, with
                crops around the objects that are too small to be seen in that.
        """
        image = self.origin.read() if image is None else image
        drawn = drawing.draw(image, self) if full_size else sheets.picture(image, self)
        return Image.fromarray(drawn[..., ::-1])

    def to_supervision(self) -> "supervision.Detections":
        """Return supervision's ``Detections``, with compact masks."""
        import supervision  # It takes half a second.

        compact = None
        if self.run_lengths:
            compact = supervision.CompactMask.from_coco_rle(
                self.run_lengths, self.boxes + np.array([-1, -1, 1, 1]), self.origin.shape
            )
        names: Any = {"class_name": np.array(self.names, str)}
        return supervision.Detections(self.boxes, compact, self.scores, self.labels, data=names)

    def to_table(self) -> list[dict[str, Any]]:
        """Return a row for each object, which ``pandas.DataFrame`` and ``csv.DictWriter`` take."""
        return label_formats.table(self)

    def to_coco(self, image_id: Any) -> list[dict]:
        """Return entries in COCO's result format, with masks as run lengths."""
        return list(map(label_formats.rounded, label_formats.coco(self, image_id)))

    def to_yolo(self) -> str:
        """Return the text of a YOLO label file: polygons if there are masks, and else boxes."""
        return label_formats.yolo(self)

    def to_yolo_obb(self) -> str:
        """Return the text of a label file for YOLO's oriented boxes."""
        if self.run_lengths is None:
            raise InputError("oriented boxes come from masks, and this model predicts none")
        return label_formats.yolo_obb(self)

    def to_voc(self, file_name: str | None = None) -> str:
        """Return the text of a Pascal VOC file, which holds boxes alone."""
        return label_formats.voc(self, file_name or self.origin.file_name)

    def to_labelme(self, file_name: str | None = None) -> dict:
        """Return the content of a labelme file: polygons if there are masks, and else boxes."""
        return label_formats.labelme(self, file_name or self.origin.file_name)

    def to_csv(self, file_name: str | None = None, header: bool = True) -> str:
        """Return the table as CSV, in which a spreadsheet takes no name for a formula."""
        return label_formats.csv_text(self, file_name or self.origin.file_name, header)
