"""Choose the automatic recipe's model."""

from collections import Counter
from pathlib import Path
from statistics import median

from mmengine.config import Config, ConfigDict
from mmengine.device import get_device

from ..checkpoints.embedded_config import read_embedded_config
from ..checkpoints.stock import stock_head
from ..config import load_config, predicts_masks
from ..datasets.coco_file import covered_area
from ..datasets.colour import is_in_colour
from ..datasets.split import Split
from ..errors import InputError
from .growth import grown_model
from .options import TrainingOptions

_TUNED, _FROZEN, _MOBILE = "xaligned_r18_x19", "xaligned_dinov2s_x19", "xaligned_mnv4_x19"
_LIGHT, _LARGE_FROZEN = "xaligned_mnv4_x19_light", "xaligned_dinov2b_x19"
_GROWN = "mmdet_matrixnets::_base_/grown.py"
_CONFIG_OF = {"ResNet": _TUNED, "FrozenViTBackbone": _FROZEN, "TimmBackbone": _MOBILE}
_SAMPLED_MASKS = 500
_FEW_OBJECTS = 1000


def choose_model(
    named: Config | None,
    options: TrainingOptions,
    splits: list[Split],
    start: dict | None,
    source: str | Path,
) -> tuple[Config, str]:
    """Return one of the ``xaligned`` configs or that of a grown matrix, and a line that says why.

    Args:
        named: The one that the user has named, if any.
        splits: The training split, and the validation split.
        start: The checkpoint that the run resumes or fine-tunes, whose model it has to keep.
        source: Its name.
    """
    if start and named is None and (model := grown_model(start, source)):
        if options.light:
            raise InputError("--light and this checkpoint each choose the model; leave one out")
        return _use_grown(model, splits)
    earlier = _model_of(start) if start else None
    if named is not None:
        cfg, reason = named, "the config's"
    elif earlier:
        name = _config_of(earlier.model)
        cfg, reason = load_config(name), "the checkpoint's"
        if options.light and name != _LIGHT:
            raise InputError("--light cannot start from a checkpoint of the larger model")
    else:
        name, reason = _choose_trunk(options, splits[0])
        cfg = load_config(name)
    if earlier:
        cfg.model.layout.update(
            {key: earlier.model.layout[key] for key in ("layers", "base_range")}
        )
    if predicts_masks(cfg) or not (predicts_masks(earlier) if earlier else _has_shapes(splits[0])):
        return cfg, reason
    if lacking := _count_without_masks(splits):
        return cfg, f"{reason}; without masks, as {lacking:,} of the objects have none"
    add_masks(cfg)
    return cfg, f"{reason}; with masks, as the labels have them"


def add_masks(cfg: Config) -> None:
    """Make an ``xaligned`` config learn, predict and score masks too."""
    channels = cfg.model.bbox_head.in_channels
    head = {"num_convs": 3, "in_channels": channels, "conv_out_channels": 64, "num_classes": 80}
    cfg.model.update(type="MatrixMaskDetector", mask_head=ConfigDict(type="FCNMaskHead", **head))
    cfg.model.test_cfg.update(score_thr=0.02, max_per_img=100)  # Each mask takes time.
    _load_and_score_masks(cfg)


def _use_grown(model: ConfigDict, splits: list[Split]) -> tuple[Config, str]:
    cfg, reason = load_config(_GROWN), "a matrix that is grown on the checkpoint's"
    cfg.model = model
    cfg.train_dataloader.dataset.pipeline.insert(-1, ConfigDict(type="ClipToView"))
    if not predicts_masks(cfg):
        return cfg, reason
    if _count_without_masks(splits):
        cfg.model.roi_head.update(mask_head=None, mask_roi_extractor=None)
        return cfg, f"{reason}; without masks, as not every object has one"
    _load_and_score_masks(cfg)
    return cfg, f"{reason}; with masks"


def _count_without_masks(splits: list[Split]) -> int:
    entries = (entry for split in splits for entry in split.coco.annotations)
    return sum(not entry.get("segmentation") for entry in entries)


def _load_and_score_masks(cfg: Config) -> None:
    for step in cfg.train_dataloader.dataset.pipeline:
        if step.type == "LoadAnnotations":
            step.with_mask = True
    cfg.val_evaluator.metric = cfg.test_evaluator.metric = ["bbox", "segm"]


def _choose_trunk(options: TrainingOptions, train: Split) -> tuple[str, str]:
    if options.light:
        return _LIGHT, "MobileNetV4 with a narrow matrix, as --light says"
    objects = Counter(entry["category_id"] for entry in train.coco.annotations)
    typical, on_gpu = int(median(objects.values())), get_device() != "cpu"
    if typical < _FEW_OBJECTS and is_in_colour(train):
        why = f"these are colour photographs, with few objects in a typical class ({typical:,})"
        name, size = (_LARGE_FROZEN, "B") if on_gpu else (_FROZEN, "S")
        return name, f"a frozen DINOv2-{size}, as {why}"
    if on_gpu:
        return _TUNED, "ResNet-18, tuned on your images"
    return _MOBILE, "MobileNetV4, tuned on your images, as it takes the most steps on a CPU"


def _config_of(model: ConfigDict) -> str:
    name = _CONFIG_OF[model.backbone.type]
    variant = {_MOBILE: _LIGHT, _FROZEN: _LARGE_FROZEN}.get(name, name)
    # A variant differs from its base in the widths of its pyramid.
    own, other = model.neck.pyramid, load_config(variant).model.neck.pyramid
    is_variant = all(own[key] == other[key] for key in ("in_channels", "out_channels"))
    return variant if is_variant else name


def _model_of(checkpoint: dict) -> ConfigDict:
    if head := stock_head(checkpoint):
        raise InputError(
            f"the checkpoint has MMDetection's {head}, but does not say how the rest of its model "
            "is built. Name a config of that family, as in `matrixnets train CONFIG --data DIR`."
        )
    text = checkpoint["meta"].get("cfg", "")
    if "XAlignedHead" in text:
        earlier = read_embedded_config(text)
        if earlier.model.backbone.type in _CONFIG_OF:
            return earlier
    raise InputError(
        "the checkpoint does not come from the automatic recipe. Name the config that it was "
        "trained with, as in `matrixnets train CONFIG --data DIR`."
    )


def _has_shapes(train: Split) -> bool:
    """Whether there are masks. Some tools export each box as a polygon, which does not count."""
    annotations = train.coco.annotations
    sample = annotations[:: 1 + len(annotations) // _SAMPLED_MASKS]
    shaped = sum(
        covered_area(entry) < 0.9 * entry["bbox"][2] * entry["bbox"][3] for entry in sample
    )
    return shaped > 0.05 * len(sample)
