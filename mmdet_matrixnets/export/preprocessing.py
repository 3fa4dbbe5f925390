"""How a picture becomes the inputs of an exported graph."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from mmcv.transforms import Resize
from mmdet.datasets.transforms import PackDetInputs

from ..datasets.transforms import CenterOnCanvas, ShrinkToFit
from ..errors import InputError


class Preprocessing(NamedTuple):
    """A test pipeline's scaling, in terms that any runtime can follow; the graph does the rest.

    Attributes:
        input_size: The (height, width) of the graph's input, at whose top left the picture lies.
        max_size: The most that the scaled picture's height and width may be.
        max_sides: The same for its longer and its shorter side.
        enlarge: Whether a smaller picture is scaled up to those.
        interpolation: OpenCV's "area" or "linear".
    """

    input_size: Sequence[int]
    max_size: Sequence[int]
    max_sides: Sequence[int]
    enlarge: bool
    interpolation: str

    @classmethod
    def of(
        cls, pipeline: Sequence[object], size: Sequence[int] | None, multiple: int
    ) -> "Preprocessing":
        """Describe transforms. Without a ``size``, the input is a square that holds any picture."""
        steps = [step for step in pipeline if not isinstance(step, PackDetInputs)]
        margin, shrinks = 0, False
        match steps:
            case [ShrinkToFit(zoom=1) as step]:
                sides, shrinks = [step.long_side] * 2, True
            case [CenterOnCanvas() as step]:
                sides, margin, multiple = [step.long_side] * 2, step.margin, step.multiple
            case [Resize(keep_ratio=True, scale=[_, _], interpolation="bilinear") as step]:
                sides = sorted(step.scale, reverse=True)
            case _:
                names = ", ".join(type(step).__name__ for step in steps) or "no resizing"
                raise InputError(
                    f"cannot export a test pipeline with {names}. With --config, give it one "
                    "ShrinkToFit, CenterOnCanvas or Resize with keep_ratio=True instead."
                )
        size = [-(side // -multiple) * multiple for side in size or [sides[0] + margin] * 2]
        limits = [side - margin for side in size]
        return cls(size, limits, sides, not shrinks, "area" if shrinks else "linear")

    def __call__(self, picture: np.ndarray) -> dict[str, np.ndarray]:
        """Return the graph's inputs for (H, W, 3) BGR bytes."""
        h, w = picture.shape[:2]
        factors = np.divide([*self.max_size, *self.max_sides], [h, w, max(h, w), min(h, w)])
        factor = min(factors.min(), np.inf if self.enlarge else 1)
        height, width = (max(int(side * factor + 0.5), 1) for side in (h, w))
        method = cv2.INTER_AREA if self.interpolation == "area" else cv2.INTER_LINEAR
        image = np.zeros((*self.input_size, 3), np.uint8)
        image[:height, :width] = cv2.resize(picture, (width, height), interpolation=method)
        return {"image": image, "size": np.array([height, width]), "original": np.array([h, w])}
