"""Convert the checkpoints of the authors' implementation."""

import re
from collections.abc import Mapping

from torch import Tensor

from ..errors import InputError

# Pattern -> replacement, for what follows "module.net." in a key.
_RENAMES = {
    r"feature_pyramid\.resnet\.": "backbone.",
    r"feature_pyramid\.pyramid_transformation_3\.": "neck.pyramid.laterals.0.",
    r"feature_pyramid\.pyramid_transformation_4\.": "neck.pyramid.laterals.1.",
    r"feature_pyramid\.pyramid_transformation_5\.": "neck.pyramid.laterals.2.",
    r"feature_pyramid\.pyramid_transformation_([67])\.": r"neck.pyramid.p\1.",
    r"feature_pyramid\.upsample_transform_1\.": "neck.pyramid.smoothers.1.",
    r"feature_pyramid\.upsample_transform_2\.": "neck.pyramid.smoothers.0.",
    r"feature_pyramid\.downsample_transformation_12\.": "neck.wide_conv.conv.",
    r"feature_pyramid\.downsample_transformation_21\.": "neck.tall_conv.conv.",
} | {
    rf"subnet_(tl|br)_{theirs}\.{part}\.": rf"bbox_head.{ours}.\1.{new_part}.conv."
    for theirs, ours in (
        ("heats", "heatmap"),
        ("corners_regr", "offset"),
        ("centers_regr", "center"),
    )
    for part, new_part in ((r"subnet_base\.(\d)", r"hidden.\2"), ("subnet_output", "output"))
}
# The classifier, and the last norm of ResNet-50, 101 and 152 alike, never get a gradient.
_UNUSED = ("backbone.fc.", "backbone.layer4.2.bn3.")


def convert_authors_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename the state dict of a Corners model for the ``_authors`` configs."""
    renamed = {_rename(key): value for key, value in weights.items()}
    return {key: value for key, value in renamed.items() if not key.startswith(_UNUSED)}


def _rename(key: str) -> str:
    for pattern, replacement in _RENAMES.items():
        renamed, count = re.subn(rf"^module\.net\.{pattern}", replacement, key)
        if count:
            return renamed
    raise InputError(f"this is not a checkpoint of the authors' Corners model: it holds {key!r}")
