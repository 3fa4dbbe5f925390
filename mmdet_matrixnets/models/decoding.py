"""The defaults of decoding, and the part of a model's config that overrides them."""

import copy
import inspect
from collections.abc import Mapping
from typing import Any

from mmdet.models.dense_heads import AnchorFreeHead, AnchorHead
from mmdet.models.roi_heads import SparseRoIHead
from mmdet.registry import MODELS
from mmengine.config import ConfigDict

from ..errors import InputError

type Defaults = Mapping[str, Any]

MAX_PER_IMG = 100
_COMMON: Defaults = {"score_thr": 0.05, "max_per_img": MAX_PER_IMG}
_HARD_NMS: Defaults = {"type": "nms", "iou_threshold": 0.5}

CORNERS: Defaults = {
    **_COMMON,
    "peaks_per_layer": 50,
    "pairs_per_layer": 1000,
    "max_candidates": 5000,
    "size_tolerance": 0.3,
    "center_tolerance": 1.0,
    "nms": {"method": "gaussian", "merge_exponent": 6},
}
CENTERS: Defaults = {
    **_COMMON,
    "peaks_per_layer": 100,
    "max_candidates": 300,
    "nms": {"method": "gaussian", "merge_exponent": 8},
}
RETINA: Defaults = {**_COMMON, "nms_pre": 1000, "nms": _HARD_NMS}
ALIGNED: Defaults = {
    "nms_pre": 2000,
    "score_thr": 0.005,
    # Each kept box becomes the mean of those that it suppresses, weighted by their scores.
    "nms": {"type": "nms", "iou_threshold": 0.6, "merge_exponent": 1},
    "max_per_img": 300,
}
GFL: Defaults = {**RETINA, "nms": {**_HARD_NMS, "iou_threshold": 0.6}}
RTMDET: Defaults = {
    "nms_pre": 30000,
    "score_thr": 0.001,
    "nms": {**_HARD_NMS, "iou_threshold": 0.65},
    "max_per_img": 300,
}
RCNN: Defaults = {**_COMMON, "nms": _HARD_NMS}
# MMDetection's dense heads apply no threshold and no least size unless their config has one.
STOCK_DENSE: Defaults = {**RCNN, "score_thr": 0, "min_bbox_size": -1}
# Heads such as DETR's and CenterNet's do not suppress, and a default must not make them.
_OTHER: Defaults = {**_COMMON, "score_thr": 0, "nms": None}


def decoding_of(model_cfg: dict) -> dict:
    """Return the dict within a model's config that governs its final decoding.

    That is ``test_cfg``, or ``test_cfg.rcnn`` of a two-stage model. It is made if it is missing,
    and its defaults are filled in, in place, so a change to it reaches a model that is built from
    the config afterwards. Of a wrapper such as ``SoftNMSTTAModel``, it is the wrapped detector's.

    It always has ``score_thr``, ``max_per_img`` and ``nms``, which is None for a model that does
    not suppress. Some of MMDetection's heads, such as DETR's, do not read all three.

    Raises:
        InputError: If the head's type is not registered.
    """
    for wrapped in ("module", "detector"):
        if isinstance(model_cfg.get(wrapped), dict):
            return decoding_of(model_cfg[wrapped])
    settings = _part(model_cfg, "test_cfg")
    if model_cfg.get("roi_head"):
        settings = _part(settings, "rcnn")
    elif model_cfg.get("rpn_head") and "rpn" in settings:
        settings = _part(settings, "rpn")
    for key, value in _defaults(model_cfg).items():
        if key not in settings:
            settings[key] = ConfigDict(copy.deepcopy(value)) if isinstance(value, dict) else value
    return settings


def _part(parent: dict, key: str) -> dict:
    if parent.get(key) is None:
        parent[key] = ConfigDict()
    return parent[key]


def _defaults(model_cfg: dict) -> Defaults:
    name = next((key for key in ("roi_head", "bbox_head", "rpn_head") if model_cfg.get(key)), None)
    if name is None:
        return _OTHER
    kind = model_cfg[name].get("type")
    head = MODELS.get(kind) if isinstance(kind, str) else kind
    if not inspect.isclass(head):
        raise InputError(
            f"model.{name} has the type {kind!r}, which is not registered. Correct it, or add the "
            "module that defines it to the config's custom_imports."
        )
    if name == "roi_head":
        return _OTHER if issubclass(head, SparseRoIHead) else RCNN
    if hasattr(head, "default_test_cfg"):
        return {**_OTHER, **head.default_test_cfg}
    return STOCK_DENSE if issubclass(head, AnchorHead | AnchorFreeHead) else _OTHER
