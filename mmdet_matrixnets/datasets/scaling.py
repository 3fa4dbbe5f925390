"""The one rule by which an image is scaled for a model. Nothing here imports PyTorch."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple, Self

import cv2
import numpy as np

from ..errors import InputError

MAX_INPUT_PIXELS = 400_000_000
_UNLIMITED = (10**9, 10**9)
_RESIZES = ("ShrinkToFit", "ScaleImage", "Resize", "RandomResize", "RandomChoiceResize")
_METHODS = {"area": cv2.INTER_AREA, "bilinear": cv2.INTER_LINEAR}


class Scaling(NamedTuple):
    """A resize that keeps the ratio.

    Attributes:
        max_sides: The most that the longer and the shorter side become, before ``zoom``.
        enlarge: Whether a smaller image is scaled up to those.
        rounding: What is added to a scaled side before its fraction is cut off.
        interpolation: How to shrink: "area" or "bilinear". Enlarging is always bilinear.
        zoom: A further factor.
        canvas: ``CenterOnCanvas``'s multiple and margin, if the result is centred on one.
    """

    max_sides: Sequence[int] = _UNLIMITED
    enlarge: bool = False
    rounding: float = 0.5
    # Averaging keeps the thin lines that bilinear sampling steps over in a large photograph.
    interpolation: str = "area"
    zoom: float = 1.0
    canvas: Sequence[int] | None = None

    @classmethod
    def of(cls, step: Mapping[str, Any]) -> Self | None:
        """Describe the config of a transform, if it is such a resize."""
        match {**step, "type": step_type(step)}:
            case {"type": "ShrinkToFit", "long_side": side}:
                return cls([side] * 2, zoom=step.get("zoom", 1.0))
            case {"type": "ScaleImage"}:
                side = step.get("long_side")
                sides = [side] * 2 if side else _UNLIMITED
                return cls(sides, enlarge=bool(side), zoom=step.get("factor", 1.0))
            case {"type": "CenterOnCanvas"}:
                canvas = step.get("multiple", 128), step.get("margin", 1)
                return cls([step.get("long_side", 900)] * 2, True, 1e-6, "bilinear", canvas=canvas)
            case {"type": "Resize", "keep_ratio": True, "scale": [first, second]}:
                method = step.get("interpolation", "bilinear")
                if method == "bilinear" and step.get("backend", "cv2") == "cv2":
                    return cls(sorted([first, second], reverse=True), True, interpolation=method)
        return None

    @classmethod
    def of_transform(cls, transform: Any) -> "Scaling | None":
        """Describe a transform that has been built, if it is such a resize."""
        own = getattr(transform, "scaling", None)
        return own or cls.of({**getattr(transform, "__dict__", {}), "type": type(transform)})

    @classmethod
    def of_pipeline(cls, pipeline: Sequence[Mapping[str, Any]]) -> Self | None:
        """Describe a test pipeline, if such a resize is all that it does to the pixels."""
        steps = pixel_steps(pipeline)
        return cls.of(steps[0]) if len(steps) == 1 else None

    @property
    def is_fixed(self) -> bool:
        """Whether the factor is the same for an image of any size."""
        return tuple(self.max_sides) == _UNLIMITED

    def factor(self, height: int, width: int) -> float:
        long, short = self.max_sides
        fit = min(long / max(height, width), short / min(height, width))
        return self.zoom * (fit if self.enlarge else min(fit, 1))

    def size(self, height: int, width: int) -> tuple[int, int]:
        """Return the (height, width) that an image is scaled to."""
        factor = self.factor(height, width)
        if height * width * factor**2 > MAX_INPUT_PIXELS:
            raise InputError(
                f"at a scale of {factor:g}, an image of {width} x {height} would pass the limit "
                f"of {MAX_INPUT_PIXELS // 10**6} megapixels for a network's input. Pass a smaller "
                "--scale."
            )
        down, across = (max(int(side * factor + self.rounding), 1) for side in (height, width))
        return down, across

    def resize(self, image: np.ndarray, size: Sequence[int] | None = None) -> np.ndarray:
        """Scale an image by the rule, or by its method to another (height, width)."""
        height, width = map(int, self.size(*image.shape[:2]) if size is None else size)
        if (height, width) == image.shape[:2]:
            return image
        method = self.interpolation if height * width < image[..., 0].size else "bilinear"
        return cv2.resize(image, (width, height), interpolation=_METHODS[method])


def fixed_scaling(factor: float) -> Scaling:
    """Return the rule that ``--scale`` asks for."""
    if not (isinstance(factor, Real) and 0.01 <= float(factor) <= 16):
        raise InputError(f"--scale must be a factor from 0.01 to 16, got {factor!r}")
    return Scaling(zoom=float(factor))


def at_scale(pipeline: Sequence[Mapping[str, Any]], factor: float) -> list:
    """Return a pipeline whose one resize is replaced by a fixed factor, as ``--scale`` asks."""
    steps, kinds = list(pipeline), list(map(step_type, pipeline))
    resizes = [place for place, kind in enumerate(kinds) if kind in _RESIZES]
    scale = {"type": "ScaleImage", "factor": fixed_scaling(factor).zoom}
    if len(resizes) == 1:
        steps[resizes[0]] = scale
    elif not resizes and "RandomSquareCrop" in kinds:
        steps.insert(kinds.index("RandomSquareCrop"), scale)
    else:
        raise InputError(
            f"--scale needs a pipeline with one plain resize, unlike {', '.join(kinds)}"
        )
    return steps


def pixel_steps(pipeline: Sequence[Mapping[str, Any]]) -> list:
    """Return the steps of a pipeline that neither load nor pack."""
    return [step for step in pipeline if not step_type(step).startswith(("Load", "PackDet"))]


def step_type(step: Mapping[str, Any]) -> str:
    """Return a transform's class name, without the scope that a config may put before it."""
    kind = step["type"]
    return getattr(kind, "__name__", str(kind)).rpartition(".")[2]
