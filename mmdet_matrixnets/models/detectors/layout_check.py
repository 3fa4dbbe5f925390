"""Refuse a head or a pooler that would misread the layers of a matrix.

MMDetection's parts pair maps with their settings by ``zip``. One that expects five levels takes the
first five of 19 layers for them, and trains without an error.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from mmdet.models import dense_heads
from mmdet.models.roi_heads import BaseRoIExtractor
from torch import nn

from ...errors import InputError
from ...matrix import MatrixLayout
from ..necks import MatrixNeck

# These, and their subclasses, use one number for both strides of a level.
_SQUARE_HEADS = (
    dense_heads.CascadeRPNHead,
    dense_heads.CenterNetUpdateHead,
    dense_heads.FCOSHead,
    dense_heads.FoveaHead,
    dense_heads.GFLHead,
    dense_heads.GuidedAnchorHead,
    dense_heads.RepPointsHead,
    dense_heads.RTMDetHead,
    dense_heads.SABLRetinaHead,
    dense_heads.TOODHead,
    dense_heads.YOLOV3Head,
    dense_heads.YOLOXHead,
)
# These read one map, or several of one stride.
_ONE_LEVEL_HEADS = (dense_heads.CenterNetHead, dense_heads.CornerHead, dense_heads.YOLOFHead)
_GENERATORS = ("prior_generator", "square_anchor_generator")
_SETTINGS_PER_LEVEL = ("regress_ranges", "scale_ranges", "base_edge_list", "featmap_strides")


def check_layout(model: nn.Module) -> None:
    """Check the parts of any detector against its matrix. A model without one passes.

    Raises:
        InputError: If a head or a RoI extractor expects other layers than the neck makes.
    """
    necks = [part for part in model.modules() if isinstance(part, MatrixNeck)]
    layout = necks[-1].layout if necks else getattr(model, "layout", None)
    if not isinstance(layout, MatrixLayout):
        return
    for name, part in model.named_modules():
        if name in ("bbox_head", "rpn_head"):
            problem = next(_head_problems(part, layout), None)
        elif isinstance(part, BaseRoIExtractor):
            problem = _pooler_problem(part, layout)
        else:
            problem = None
        if problem := _other_layout(part, layout) or problem:
            raise InputError(f"model.{name}: {type(part).__name__} {problem}")


def _other_layout(part: nn.Module, layout: MatrixLayout) -> str | None:
    own = getattr(part, "layout", None)
    if not isinstance(own, MatrixLayout) or own.strides == layout.strides:
        return None
    return "has another layout than the neck. State it once, as the layout of a MatrixDetector."


def _head_problems(head: Any, layout: MatrixLayout) -> Iterator[str]:
    count, is_square = len(layout), all(down == across for down, across in layout.strides)
    ours = "one of XGFLHead, XRetinaHead, XCenterHead and XCornerHead, or XRPNHead for proposals"
    # A subclass that takes the layout has been written for it, as XGFLHead has.
    if not hasattr(head, "layout"):
        if isinstance(head, _ONE_LEVEL_HEADS) and count > 1:
            yield f"reads one level, but the matrix has {count} layers. Use {ours}."
        if isinstance(head, _SQUARE_HEADS) and not is_square:
            yield (
                f"assumes square strides, which the wide and tall layers lack. Use {ours}; or keep "
                "only the diagonal, with model.layout.layers=5."
            )
    for strides in _strides_of(head):
        if strides != layout.strides:
            remedy = "Give it anchor_generator=dict(type='MatrixAnchorGenerator', scales=[4])."
            if not isinstance(head, dense_heads.AnchorHead):
                remedy = f"Give it those strides, or use {ours}."
            yield (
                f"expects {len(strides)} levels with the (height, width) strides {strides}, but "
                f"the matrix has {count} layers with {layout.strides}. {remedy}"
            )
    lengths = {key: len(getattr(head, key, layout)) for key in _SETTINGS_PER_LEVEL}
    if isinstance(getattr(head, "in_channels", None), list | tuple):
        lengths["in_channels"] = len(head.in_channels)
    for key, length in (lengths | {"num_ins": getattr(head, "num_ins", count)}).items():
        if length != count:
            yield f"has {key} for {length} levels. Give it for all {count} layers of the matrix."


def _strides_of(head: Any) -> Iterator[tuple[tuple[int, int], ...]]:
    """Yield the (height, width) strides of each prior generator in a head."""
    for part in head.modules():
        for name in _GENERATORS:
            if strides := getattr(getattr(part, name, None), "strides", None):
                yield _as_pairs(strides)


def _pooler_problem(pooler: Any, layout: MatrixLayout) -> str | None:
    strides = _as_pairs(pooler.featmap_strides)
    if hasattr(pooler, "layout") or strides == layout.strides[: len(strides)]:
        return None
    return (
        f"expects the (height, width) strides {strides}, but the first layers of the matrix have "
        f"{layout.strides[: len(strides)]}. Use MatrixRoIExtractor."
    )


def _as_pairs(strides: Iterable[Any]) -> tuple[tuple[int, int], ...]:
    # MMDetection's pairs are (width, height).
    return tuple((s[1], s[0]) if isinstance(s, tuple | list) else (s, s) for s in strides)
