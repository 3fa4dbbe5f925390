"""Turn the config of one of MMDetection's own detectors into that of a matrix grown on it."""

import copy
from pathlib import Path

from mmengine.config import Config, ConfigDict

from ..checkpoints.embedded_config import read_embedded_config
from ..checkpoints.stock import stock_head, stock_model
from ..config import load_config, nested_dicts
from ..errors import InputError
from ..matrix import MatrixLayout

_FADE_IN_STEPS = 100

_HEADS = {
    "GFLHead": "XGFLHead",
    "RetinaHead": "XRetinaHead",
    "RTMDetSepBNHead": "XRTMDetHead",
    "RPNHead": "XRPNHead",
}
_DETECTORS = dict.fromkeys(("GFL", "RetinaNet", "RTMDet"), "MatrixDetector") | dict.fromkeys(
    ("MaskRCNN", "FasterRCNN"), "MatrixTwoStageDetector"
)
# Weights depend on these settings, and a config that differs in them would still load.
_UNSEEN = {
    "data_preprocessor": ("mean", "std", "bgr_to_rgb"),
    "backbone": ("style",),
    "bbox_head": ("anchor_generator", "bbox_coder", "exp_on_reg"),
    "rpn_head": ("anchor_generator", "bbox_coder", "suppress_by_level"),
}


def grown_model(checkpoint: dict, source: str | Path) -> ConfigDict | None:
    """Return the matrix model for a stock checkpoint, or for one that was grown earlier.

    The result is None for any other checkpoint, and for a stock one whose config is not known.
    """
    if stock_head(checkpoint):
        stock = stock_model(checkpoint, source)
        return grow(stock) if stock else None
    if any(key.endswith("_head.fade.share") for key in checkpoint["state_dict"]):
        return read_embedded_config(checkpoint["meta"].get("cfg", "")).model
    return None


def grow(stock: ConfigDict) -> ConfigDict:
    """Return a matrix model that has only the diagonal, and there equals the stock model."""
    model = copy.deepcopy(stock)
    _check_can_grow(model)
    head = _dense_head(model)
    strides = head.anchor_generator.pop("strides")
    model.type, head.type = _DETECTORS[model.type], _HEADS[head.type]
    diagonal = [(level, level) for level in range(1, len(strides) + 1)]
    model.layout = {"layers": diagonal, "base_stride": strides[0]}
    model.neck = {"type": "MatrixNeck", "channels": head.in_channels, "pyramid": model.neck}
    model.data_preprocessor.update(pad_size_divisor=32, batch_augments=None)
    head.anchor_generator.type = "MatrixAnchorGenerator"
    if head.type == "XGFLHead":  # Its anchors serve only to choose the targets.
        ours = load_config("xgfl_r50_x19").model
        head.anchor_generator, model.train_cfg = ours.bbox_head.anchor_generator, ours.train_cfg
    elif head.type == "XRTMDetHead":
        head.anchor_generator.type = "MatrixPointGenerator"
        model.train_cfg.assigner = {"type": "MatrixSoftLabelAssigner"}
    elif head.type == "XRPNHead":
        head.suppress_by_level = True
        _grow_roi_head(model.roi_head)
    _fade_in(model)
    return model


def fit_named_model(cfg: Config, checkpoint: dict, source: str | Path) -> str | None:
    """Make a named matrix model take a stock or a grown checkpoint, and say what that means."""
    model, stock = cfg.model, stock_head(checkpoint)
    if "layout" not in model:
        return None
    head = _dense_head(model)
    if stock and head.get("type") != _HEADS[stock]:
        raise InputError(
            f"the checkpoint has MMDetection's {stock}, which grows into {_HEADS[stock]}, but the "
            f"config has {head.get('type')}. Name no config, and the checkpoint's model is taken."
        )
    grown = grown_model(checkpoint, source)
    if grown and _dense_head(grown).type == head.get("type"):
        for part in _UNSEEN.keys() & model.keys():
            for key in grown[part].keys() & _UNSEEN[part]:
                model[part][key] = grown[part][key]
    elif not stock:
        return None
    _fade_in(model)
    return f"The matrix grows on MMDetection's {stock}, and keeps its anchors." if stock else None


def is_grown(model: ConfigDict) -> bool:
    return bool(_dense_head(model).get("fade_in"))


def fit_layers(model: ConfigDict) -> str:
    """Move layers that the pyramid is too short for up the diagonal, and describe the result."""
    pyramid = model.neck.pyramid
    levels = pyramid.get("num_outs", len(pyramid.in_channels))
    excess = {layer: max(min(layer) - levels, 0) for layer in map(tuple, model.layout.layers)}
    layout = MatrixLayout([(row - up, column - up) for (row, column), up in excess.items()])
    model.layout.layers = list(layout.layers)
    return f"  Layers: the pyramid's {levels}, and {len(layout) - levels} more for these shapes."


def _dense_head(model: ConfigDict) -> ConfigDict:
    return model.get("rpn_head") or model.get("bbox_head") or ConfigDict()


def _check_can_grow(model: ConfigDict) -> None:
    head, roi_head = _dense_head(model), model.get("roi_head") or {}
    priors = head.get("anchor_generator", {})
    strides = list(priors.get("strides", ()))
    poolers = [part["roi_layer"] for part in nested_dicts(roi_head) if "roi_layer" in part]
    obstacles = {
        f"is a {model.get('type')}": model.get("type") not in _DETECTORS,
        f"has a {head.get('type')}": head.get("type") not in _HEADS,
        "has no feature pyramid": not isinstance(model.get("neck"), dict)
        or len(strides) < 2
        or strides != [strides[0] << level for level in range(len(strides))],
        "has the anchors of an older release": priors.get("type")
        not in ("AnchorGenerator", "MlvlPointGenerator"),
        "has an unusual second stage": roi_head.get("type", "StandardRoIHead") != "StandardRoIHead"
        or any(p["type"] != "RoIAlign" or not p.get("aligned", True) for p in poolers),
        "has objectness, or towers that are depthwise or not shared": head.get("use_depthwise")
        or head.get("with_objectness", head.get("type") == "RTMDetSepBNHead")
        or not head.get("share_conv", True),
    }
    if obstacle := next((text for text, applies in obstacles.items() if applies), None):
        raise InputError(
            f"a matrix cannot be grown on this model, which {obstacle}. The usual GFL, RetinaNet, "
            "RTMDet, Faster R-CNN and Mask R-CNN can be grown. To tune this one as it is, name its "
            "config, as in `matrixnets train mmdet::FOLDER/FILE.py`."
        )


def _grow_roi_head(head: ConfigDict) -> None:
    head.type = "MatrixRoIHead"
    for name in ("bbox_roi_extractor", "mask_roi_extractor"):
        if stock := head.get(name):
            layer = stock.roi_layer  # MMDetection 2.0 had other names for its two settings.
            head[name] = {
                "type": "MatrixRoIExtractor",
                "output_size": layer.get("output_size", layer.get("out_size")),
                "sampling_ratio": layer.get("sampling_ratio", layer.get("sample_num", 0)),
                "finest_scale": stock.get("finest_scale", 56),
                "num_levels": len(stock.featmap_strides),
            }


def _fade_in(model: ConfigDict) -> None:
    for part in nested_dicts(model):
        if part.get("type") in (*_HEADS.values(), "MatrixRoIExtractor"):
            part.setdefault("fade_in", _FADE_IN_STEPS)
