"""How a picture becomes the inputs of an exported graph."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ..datasets.scaling import Scaling, pixel_steps, step_type
from ..errors import InputError

# A graph takes a picture whole, and needs about 100 bytes for each of its pixels.
MAX_GRAPH_PIXELS = 40_000_000


class Preprocessing(NamedTuple):
    """A test pipeline's scaling, in terms that any runtime can follow; the graph does the rest.

    Attributes:
        input_size: The (height, width) of the graph's input, at whose top left the picture lies.
            It is None for a graph that takes any size, and so is ``max_size``.
        max_size: The most that the scaled picture's height and width may be.
    """

    input_size: Sequence[int] | None
    max_size: Sequence[int] | None
    scaling: Scaling

    @classmethod
    def of(cls, pipeline: Sequence[dict]) -> Self:
        """Describe transforms, for a graph that takes any size."""
        if not (scaling := Scaling.of_pipeline(pipeline)):
            names = ", ".join(map(step_type, pixel_steps(pipeline))) or "no resizing"
            raise InputError(
                f"cannot export a test pipeline with {names}. With --config, give it one "
                "ShrinkToFit, CenterOnCanvas or Resize with keep_ratio=True instead."
            )
        return cls(None, None, scaling)

    def fixed(self, size: Sequence[int] | None, multiple: int) -> "Preprocessing":
        """Give the input one size. By default it is a square that holds any picture."""
        scaling = self.scaling
        if scaling.is_fixed and not size:
            raise InputError("this model takes images of any size; give the graph's as --size")
        multiple, margin = scaling.canvas or (multiple, 0)
        wanted = size or [math.ceil(scaling.max_sides[0] * scaling.zoom) + margin] * 2
        size = [-(side // -multiple) * multiple for side in wanted]
        check_graph_size(*size)
        return Preprocessing(size, [side - margin for side in size], scaling)

    @classmethod
    def from_metadata(cls, fields: dict) -> Self:
        scaling = Scaling(**{key: fields[key] for key in Scaling._fields if key in fields})
        return cls(fields["input_size"], fields["max_size"], scaling)

    def to_metadata(self) -> dict:
        return {"input_size": self.input_size, "max_size": self.max_size, **self.scaling._asdict()}

    def __call__(self, picture: np.ndarray) -> dict[str, np.ndarray]:
        """Return the inputs of a graph for one picture, which is (H, W, 3) BGR bytes."""
        original = np.array(picture.shape[:2])
        factor = self.scaling.factor(*original)
        if self.max_size:
            factor = min(factor, *(self.max_size / original))
        height, width = size = (original * factor + self.scaling.rounding).astype(int).clip(1)
        check_graph_size(int(height), int(width))
        scaled = self.scaling.resize(picture, size)
        if not self.input_size:
            return {"image": np.ascontiguousarray(scaled), "original": original}
        image = np.zeros((*self.input_size, 3), np.uint8)
        image[:height, :width] = scaled
        return {"image": image, "size": size, "original": original}


def check_graph_size(height: int, width: int) -> None:
    if height * width > MAX_GRAPH_PIXELS:
        raise InputError(
            f"the input would be {width} x {height}, and an exported graph takes at most "
            f"{MAX_GRAPH_PIXELS // 10**6} megapixels. Scale it down, or use the checkpoint."
        )


def as_batch(feeds: Sequence[dict], batch: int | None) -> dict[str, np.ndarray]:
    """Join the inputs of pictures of one size. The last is repeated until the batch is full."""
    if batch is None:
        (feed,) = feeds
        return feed
    if batch * math.prod(feeds[0]["image"].shape[:2]) > MAX_GRAPH_PIXELS:
        raise InputError(
            f"a batch of {batch} such pictures would pass the limit of "
            f"{MAX_GRAPH_PIXELS // 10**6} megapixels; export with a smaller --batch"
        )
    feeds = [*feeds, *[feeds[-1]] * (batch - len(feeds))]
    return {name: np.stack([feed[name] for feed in feeds]) for name in feeds[0]}
