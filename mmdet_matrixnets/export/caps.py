"""The limits on candidates and detections, which grow with a large input as a checkpoint's do."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from ..models.streaming import LARGE_PIXELS, with_higher_caps

# The most that TensorRT's NMS looks at.
MAX_NMS_BOXES = 5000


def grown(cap: int, area: Any) -> Any:
    """Return a limit for an input of so many pixels, which may be a number or a tensor."""
    least = area.clamp(min=LARGE_PIXELS) if isinstance(area, Tensor) else max(area, LARGE_PIXELS)
    return cap * least // LARGE_PIXELS


@contextmanager
def caps_for(model: Any, area: Any) -> Iterator[Any]:
    """Raise a model's limits for an input's area, and yield how many boxes may go into NMS.

    If the input's size is free, the graph computes them.
    """
    with with_higher_caps(model, (int(area),)):
        if isinstance(area, Tensor):
            cfg = model.bbox_head.test_cfg
            cfg.update({key: grown(cfg[key], area) for key in ("nms_pre", "max_per_img")})
        yield grown(MAX_NMS_BOXES, area)
