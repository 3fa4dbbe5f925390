"""Choose the automatic recipe's model."""

from mmengine.config import Config, ConfigDict

from ..checkpoints.embedded_config import read_embedded_config
from ..config import load_config, predicts_masks
from ..datasets.coco_file import covered_area
from ..datasets.split import Split
from ..errors import InputError
from .options import TrainingOptions

_TUNED, _FROZEN, _LIGHT = "xaligned_r18_x19", "xaligned_dinov2s_x19", "xaligned_mnv4_x19"
_CONFIG_OF = {"ResNet": _TUNED, "FrozenViTBackbone": _FROZEN, "TimmBackbone": _LIGHT}
_SAMPLED_MASKS = 500


def choose_model(
    options: TrainingOptions, splits: list[Split], start: dict | None
) -> tuple[Config, str]:
    """Return one of the ``xaligned`` configs, and a line that says why.

    Args:
        splits: The training split, and the validation split.
        start: The checkpoint that the run resumes or fine-tunes, whose model it has to keep.
    """
    if start:
        earlier = _model_of(start)
        cfg, reason = load_config(_CONFIG_OF[earlier.model.backbone.type]), "the checkpoint's"
        cfg.model.layout.layers = earlier.model.layout.layers
        has_masks = predicts_masks(earlier) and _have_masks(splits)
    else:
        name, reason = _choose_trunk(options, splits[0])
        cfg, has_masks = load_config(name), _have_masks(splits) and _masks_add_to_boxes(splits[0])
    if has_masks:
        add_masks(cfg)
    return cfg, f"{reason}{'; with masks, as the labels have them' * has_masks}"


def add_masks(cfg: Config) -> None:
    """Make an ``xaligned`` config learn, predict and score masks too."""
    channels = cfg.model.bbox_head.in_channels
    head = {"num_convs": 3, "in_channels": channels, "conv_out_channels": 64, "num_classes": 80}
    cfg.model.update(type="MatrixMaskDetector", mask_head=ConfigDict(type="FCNMaskHead", **head))
    cfg.model.test_cfg.update(score_thr=0.02, max_per_img=100)  # Each mask takes time.
    for step in cfg.train_dataloader.dataset.pipeline:
        if step.type == "LoadAnnotations":
            step.with_mask = True
    cfg.val_evaluator.metric = cfg.test_evaluator.metric = ["bbox", "segm"]


def _choose_trunk(options: TrainingOptions, train: Split) -> tuple[str, str]:
    if options.light:
        return _LIGHT, "MobileNetV4, as --light says"
    return _TUNED, "ResNet-18"


def _model_of(checkpoint: dict) -> ConfigDict:
    text = checkpoint["meta"].get("cfg", "")
    if "XAlignedHead" in text:
        earlier = read_embedded_config(text)
        if earlier.model.backbone.type in _CONFIG_OF:
            return earlier
    raise InputError(
        "the checkpoint does not come from the automatic recipe. Name the config that it was "
        "trained with, as in `matrixnets train CONFIG --data DIR`."
    )


def _have_masks(splits: list[Split]) -> bool:
    return all(entry.get("segmentation") for split in splits for entry in split.coco.annotations)


def _masks_add_to_boxes(train: Split) -> bool:
    """Some tools export each box as a polygon too, which is not worth a mask head."""
    annotations = train.coco.annotations
    sample = annotations[:: 1 + len(annotations) // _SAMPLED_MASKS]
    shaped = sum(
        covered_area(entry) < 0.9 * entry["bbox"][2] * entry["bbox"][3] for entry in sample
    )
    return shaped > 0.05 * len(sample)
