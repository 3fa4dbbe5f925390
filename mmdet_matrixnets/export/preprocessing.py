"""How a picture becomes the inputs of an exported graph."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..datasets.scaling import Scaling, pixel_steps, step_type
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
        cls, pipeline: Sequence[dict], size: Sequence[int] | None, multiple: int
    ) -> "Preprocessing":
        """Describe transforms. Without a ``size``, the input is a square that holds any picture."""
        if not (scaling := Scaling.of_pipeline(pipeline)):
            names = ", ".join(map(step_type, pixel_steps(pipeline))) or "no resizing"
            raise InputError(
                f"cannot export a test pipeline with {names}. With --config, give it one "
                "ShrinkToFit, CenterOnCanvas or Resize with keep_ratio=True instead."
            )
        if scaling.is_fixed and not size:
            raise InputError("this model takes images of any size; give the graph's as --size")
        multiple, margin = scaling.canvas or (multiple, 0)
        wanted = size or [math.ceil(scaling.max_sides[0] * scaling.zoom) + margin] * 2
        size = [-(side // -multiple) * multiple for side in wanted]
        return cls(size, [side - margin for side in size], scaling)

    @classmethod
    def from_metadata(cls, fields: dict) -> "Preprocessing":
        scaling = Scaling(*(fields[key] for key in Scaling._fields if key in fields))
        return cls(fields["input_size"], fields["max_size"], scaling)

    def to_metadata(self) -> dict:
        return {"input_size": self.input_size, "max_size": self.max_size, **self.scaling._asdict()}

    def __call__(self, picture: np.ndarray) -> dict[str, np.ndarray]:
        """Return the graph's inputs for (H, W, 3) BGR bytes."""
        original = np.array(picture.shape[:2])
        factor = min(self.scaling.factor(*original), *(self.max_size / original))
        height, width = size = (original * factor + self.scaling.rounding).astype(int).clip(1)
        image = np.zeros((*self.input_size, 3), np.uint8)
        image[:height, :width] = self.scaling.resize(picture, size)
        return {"image": image, "size": size, "original": original}
