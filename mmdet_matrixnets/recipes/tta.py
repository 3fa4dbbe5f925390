"""``--tta``: test on mirrored and rescaled views of each image."""

from mmengine.config import Config, ConfigDict

from ..errors import InputError
from ..models import decoding_of

_DEFAULT_SCALES = (1.0, 1.4, 1.8)
_META_KEYS = ("img_id", "img_path", "ori_shape", "img_shape", "img_offset", "scale_factor", "flip")


def use_tta(cfg: Config) -> None:
    """Wrap the model, and repeat the test pipeline's resize at each of ``cfg.tta_scales``."""
    dataset = cfg.test_dataloader.dataset
    load, *steps, _ = (step for step in dataset.pipeline if step["type"] != "LoadAnnotations")
    if len(steps) != 1:
        raise InputError("--tta needs a test pipeline that loads, resizes and packs, and no more")
    views = [
        [{"type": "RandomFlip", "prob": prob} for prob in (0.0, 1.0)],
        [_zoomed(steps[0], scale) for scale in cfg.get("tta_scales", _DEFAULT_SCALES)],
        [{"type": "PackDetInputs", "meta_keys": _META_KEYS}],
    ]
    dataset.pipeline = [load, {"type": "TestTimeAug", "transforms": views}]
    test_cfg = decoding_of(cfg.model)
    test_cfg.pop("flip", None)  # The views include the mirror.
    limit = test_cfg["max_per_img"]
    # The keypoint heads' own Soft-NMS settings carry over; the others' hard NMS does not.
    own = test_cfg["nms"] or {}
    nms = {} if "type" in own else own
    cfg.model = ConfigDict(type="SoftNMSTTAModel", module=cfg.model, nms=nms, max_per_img=limit)


def _zoomed(resize: dict, scale: float) -> dict:
    if resize["type"] == "Resize" and resize.get("scale"):
        return {**resize, "scale": tuple(round(side * scale) for side in resize["scale"])}
    if resize["type"] == "CenterOnCanvas":
        return {**resize, "long_side": round(resize["long_side"] * scale)}
    if resize["type"] == "ShrinkToFit":
        return {**resize, "zoom": scale}
    if resize["type"] == "ScaleImage":
        return {**resize, "factor": resize.get("factor", 1) * scale}
    raise InputError(f"--tta cannot rescale the test pipeline's {resize['type']}")
