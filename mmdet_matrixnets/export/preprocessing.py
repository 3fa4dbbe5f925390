"""How a picture becomes the inputs of an exported graph."""

from collections.abc import Sequence
from typing import NamedTuple

import mmcv
import numpy as np
from mmdet.datasets.transforms import PackDetInputs

from ..datasets.scaling import Scaling
from ..datasets.transforms import CenterOnCanvas
from ..errors import InputError


class Preprocessing(NamedTuple):
    """A test pipeline's scaling, in terms that any runtime can follow; the graph does the rest.

    Attributes:
        input_size: The (height, width) of the graph's input, at whose top left the picture lies.
        max_size: The most that the scaled picture's height and width may be.
    """

    input_size: Sequence[int]
    max_size: Sequence[int]
    scaling: Scaling

    @classmethod
    def of(
        cls, pipeline: Sequence[object], size: Sequence[int] | None, multiple: int
    ) -> "Preprocessing":
        """Describe transforms. Without a ``size``, the input is a square that holds any picture."""
        steps = [step for step in pipeline if not isinstance(step, PackDetInputs)]
        if len(steps) != 1 or not (scaling := Scaling.of(steps[0])):
            names = ", ".join(type(step).__name__ for step in steps) or "no resizing"
            raise InputError(
                f"cannot export a test pipeline with {names}. With --config, give it one "
                "ShrinkToFit, CenterOnCanvas or Resize with keep_ratio=True instead."
            )
        margin = 0
        if isinstance(steps[0], CenterOnCanvas):
            margin, multiple = steps[0].margin, steps[0].multiple
        wanted = size or [scaling.max_sides[0] + margin] * 2
        size = [-(side // -multiple) * multiple for side in wanted]
        return cls(size, [side - margin for side in size], scaling)

    @classmethod
    def from_metadata(cls, fields: dict) -> "Preprocessing":
        scaling = Scaling(*(fields[key] for key in Scaling._fields))
        return cls(fields["input_size"], fields["max_size"], scaling)

    def to_metadata(self) -> dict:
        return {"input_size": self.input_size, "max_size": self.max_size, **self.scaling._asdict()}

    def __call__(self, picture: np.ndarray) -> dict[str, np.ndarray]:
        """Return the graph's inputs for (H, W, 3) BGR bytes."""
        original = np.array(picture.shape[:2])
        factor = min(self.scaling.factor(*original), *(self.max_size / original))
        height, width = size = (original * factor + self.scaling.rounding).astype(int).clip(1)
        image = np.zeros((*self.input_size, 3), np.uint8)
        image[:height, :width] = mmcv.imresize(
            picture, (width, height), interpolation=self.scaling.interpolation
        )
        return {"image": image, "size": size, "original": original}
