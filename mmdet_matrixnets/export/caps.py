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
    heads = [part for part in model.children() if hasattr(part, "test_cfg")]
    own = [getattr(head, "decoding", head.test_cfg) or {} for head in heads]
    with with_higher_caps(model, (int(area),)):
        for head, cfg in zip(heads, own, strict=True):
            caps = {key: cfg[key] for key in ("nms_pre", "max_per_img") if cfg.get(key, 0) > 0}
            if "nms_pre" in caps and (cfg.get("nms") or {}).get("type") == "nms":
                caps["nms_pre"] = min(caps["nms_pre"], MAX_NMS_BOXES)  # No more would be used.
            head.test_cfg.update({key: grown(cap, area) for key, cap in caps.items()})
        yield grown(MAX_NMS_BOXES, area)
