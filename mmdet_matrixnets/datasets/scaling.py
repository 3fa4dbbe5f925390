"""What a transform does to an image's size."""

from collections.abc import Sequence
from typing import NamedTuple

from mmcv.transforms import Resize

from .transforms import CenterOnCanvas, ShrinkToFit


class Scaling(NamedTuple):
    """A resize that keeps the ratio.

    Attributes:
        max_sides: The most that the longer and the shorter side become.
        enlarge: Whether a smaller image is scaled up to those.
        rounding: What is added to a scaled side before its fraction is cut off.
        interpolation: mmcv's name for it.
    """

    max_sides: Sequence[int]
    enlarge: bool = True
    rounding: float = 0.5
    interpolation: str = "bilinear"

    @classmethod
    def of(cls, step: object) -> "Scaling | None":
        """Describe a transform, if it is such a resize."""
        match step:
            case ShrinkToFit(zoom=1):
                return cls([step.long_side] * 2, enlarge=False, interpolation="area")
            case CenterOnCanvas():
                return cls([step.long_side] * 2, rounding=1e-6)
            case Resize(keep_ratio=True, scale=[_, _]):
                return cls(sorted(step.scale, reverse=True), interpolation=step.interpolation)
        return None

    def factor(self, height: int, width: int) -> float:
        long, short = self.max_sides
        fit = min(long / max(height, width), short / min(height, width))
        return fit if self.enlarge else min(fit, 1)
