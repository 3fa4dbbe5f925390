"""How a picture becomes the inputs of an exported graph."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from mmcv.transforms import Resize
from mmdet.datasets.transforms import PackDetInputs

from ..datasets.transforms import CenterOnCanvas, ShrinkToFit
from ..errors import InputError


@dataclass(frozen=True)
class Preprocessing:
    """A test pipeline in terms that any runtime can follow. It is stored in the graph's metadata.

    Attributes:
        height, width: The size of the graph's input, on which the scaled picture is laid.
        long_side, short_side: The most that the scaled picture's sides may be.
        enlarge: Whether a smaller picture is scaled up to those.
        interpolation: OpenCV's "area" or "linear".
        centered: Whether the picture lies in the middle of the input, or at its top left.
    """

    height: int
    width: int
    long_side: int
    short_side: int
    enlarge: bool
    interpolation: str
    centered: bool

    @classmethod
    def of(
        cls, pipeline: Sequence[object], size: Sequence[int] | None, multiple: int
    ) -> "Preprocessing":
        """Describe transforms. Without a ``size``, the input is a square that holds any picture."""
        steps = [step for step in pipeline if not isinstance(step, PackDetInputs)]
        match steps:
            case [ShrinkToFit(zoom=1) as step]:
                sides, enlarge, interpolation = [step.long_side] * 2, False, "area"
            case [CenterOnCanvas() as step]:
                sides, enlarge, interpolation = [step.long_side] * 2, True, "linear"
                size, multiple = size or [step.long_side + step.margin] * 2, step.multiple
            case [Resize(keep_ratio=True, scale=[_, _], interpolation="bilinear") as step]:
                sides, enlarge, interpolation = sorted(step.scale, reverse=True), True, "linear"
            case _:
                names = ", ".join(type(step).__name__ for step in steps) or "no resizing"
                raise InputError(
                    f"cannot export a test pipeline with {names}. With --config, give it one "
                    "ShrinkToFit, CenterOnCanvas or Resize with keep_ratio=True instead."
                )
        height, width = (-(side // -multiple) * multiple for side in size or [sides[0]] * 2)
        centered = isinstance(step, CenterOnCanvas)
        return cls(height, width, sides[0], sides[1], enlarge, interpolation, centered)

    def __call__(self, picture: np.ndarray) -> dict[str, np.ndarray]:
        """Return the graph's inputs for (H, W, 3) BGR bytes."""
        h, w = picture.shape[:2]
        factor = min(
            *(self.long_side / max(h, w), self.short_side / min(h, w)),
            *(self.height / h, self.width / w, np.inf if self.enlarge else 1),
        )
        height, width = max(round(h * factor), 1), max(round(w * factor), 1)
        top = (self.height // 2 - height // 2) * self.centered
        left = (self.width // 2 - width // 2) * self.centered
        method = cv2.INTER_AREA if self.interpolation == "area" else cv2.INTER_LINEAR
        image = np.zeros((self.height, self.width, 3), np.uint8)
        image[top : top + height, left : left + width] = cv2.resize(
            picture, (width, height), interpolation=method
        )
        return {
            "image": image,
            "region": np.array([left, top, width, height], np.float32),
            "scale": np.array([width / w, height / h], np.float32),
        }
