"""One training recipe for any config: that of the ``_small`` configs, around the config's head."""

from mmengine.config import Config

from mmdet_matrixnets.config import load_config, nested_dicts, predicts_masks

_WIDTHS = (
    *("channels", "in_channels", "out_channels", "feat_channels"),
    *("conv_out_channels", "fc_out_channels"),
)


def with_recipe(model_cfg: Config, long_side: int, width: float) -> Config:
    """Give a config's neck and heads the small recipe's backbone, data, optimiser and schedule.

    Args:
        long_side: Larger images are shrunk to this.
        width: A factor on the channels of the neck and the heads.
    """
    family = "xmask_rcnn" if predicts_masks(model_cfg) else "xcornernet"
    cfg = load_config(f"{family}_r18_x19_small")
    shared = {key: cfg.model[key] for key in ("backbone", "data_preprocessor")}
    model = {key: part for key, part in model_cfg.model.to_dict().items() if key not in shared}
    is_small = str(model_cfg.filename).endswith("_small.py")
    for part in nested_dicts([] if is_small else model):
        if "stacked_convs" in part and not part.get("norm_cfg"):
            # Narrow towers without a norm take most of a short run to start learning.
            part["norm_cfg"] = {"type": "GN", "num_groups": 32}
        for key in part.keys() & _WIDTHS:
            if isinstance(part[key], int):
                part[key] = round(part[key] * width)
            elif key == "in_channels":
                part[key] = [64, 128, 256, 512]
    cfg.model = model | shared
    cfg.channels_last = True
    for step in nested_dicts([cfg[f"{name}_dataloader"] for name in ("train", "val", "test")]):
        if "long_side" in step:
            step["long_side"] = long_side
    return cfg
