"""Recognise a checkpoint of one of MMDetection's own detectors, and find its model's config."""

import hashlib
from pathlib import Path

from mmengine.config import ConfigDict

from ..config import load_config
from .embedded_config import read_embedded_values
from .sources import local_file
from .zoo import published_models

# By a tensor that only such a head has: its type, and the config of its family.
_FAMILIES = {
    "bbox_head.gfl_cls.weight": ("GFLHead", "gfl/gfl_r50_fpn_1x_coco.py"),
    "bbox_head.retina_cls.weight": ("RetinaHead", "_base_/models/retinanet_r50_fpn.py"),
    "bbox_head.rtm_cls.0.weight": ("RTMDetSepBNHead", "rtmdet/rtmdet_l_8xb32-300e_coco.py"),
    "rpn_head.rpn_cls.weight": ("RPNHead", "_base_/models/mask-rcnn_r50_fpn.py"),
}


def stock_head(checkpoint: dict) -> str | None:
    """Return the type of a checkpoint's dense head, if it is one that has no matrix yet."""
    weights = checkpoint["state_dict"]
    if checkpoint["meta"].get("layout") or any(key.startswith("neck.pyramid.") for key in weights):
        return None
    return next((head for key, (head, _) in _FAMILIES.items() if key in weights), None)


def stock_model(checkpoint: dict, source: str | Path) -> ConfigDict | None:
    """Return the config of the model of a checkpoint with a :func:`stock_head`, if it is known.

    The zoo's files are older than the configs that run them today, so their own text comes last.
    """
    if config := _published_config(str(source)):
        return load_config(config).model
    meta = checkpoint["meta"]
    values = read_embedded_values(
        meta.get("cfg") or meta.get("old_cfg", ""), "model", "img_norm_cfg"
    )
    model = values.get("model")
    if not isinstance(model, dict) or "data_preprocessor" in model:
        return ConfigDict(model) if isinstance(model, dict) else None
    if not (norm := values.get("img_norm_cfg")):
        return None
    # MMDetection 2 normalised in the pipeline, and had other names for training and decoding.
    name = next(name for key, (_, name) in _FAMILIES.items() if key in checkpoint["state_dict"])
    today = load_config(f"mmdet::{name}").model
    today.data_preprocessor.update(mean=norm["mean"], std=norm["std"], bgr_to_rgb=norm["to_rgb"])
    return ConfigDict(model | {k: today[k] for k in ("data_preprocessor", "train_cfg", "test_cfg")})


def _published_config(source: str) -> str | None:
    """Know a file of the zoo by its name or, if it was renamed, by the checksum in that name."""
    if not (path := local_file(source)):
        return None
    with path.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()[:8]
    endings = f"/{path.name}", f"-{checksum}.pth"
    return next((m.config for m in published_models().values() if m.url.endswith(endings)), None)
