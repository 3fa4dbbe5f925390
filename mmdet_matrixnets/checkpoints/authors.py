"""Convert the checkpoints of the authors' implementation."""

from collections.abc import Mapping

from torch import Tensor

from ..errors import InputError

# The authors' name for a module of the trunk -> ours.
_TRUNK = {
    "resnet": "backbone",
    "pyramid_transformation_3": "neck.pyramid.laterals.0",
    "pyramid_transformation_4": "neck.pyramid.laterals.1",
    "pyramid_transformation_5": "neck.pyramid.laterals.2",
    "pyramid_transformation_6": "neck.pyramid.p6",
    "pyramid_transformation_7": "neck.pyramid.p7",
    "upsample_transform_1": "neck.pyramid.smoothers.1",
    "upsample_transform_2": "neck.pyramid.smoothers.0",
    "downsample_transformation_12": "neck.wide_conv.conv",
    "downsample_transformation_21": "neck.tall_conv.conv",
}
# By the name of the trunk, which tells the two models apart: our family, and its towers.
_MODELS = {
    "feature_pyramid": (
        "xcornernet",
        {
            f"subnet_{corner}_{theirs}": f"{ours}.{corner}"
            for corner in ("tl", "br")
            for theirs, ours in [
                ("heats", "heatmap"),
                ("corners_regr", "offset"),
                ("centers_regr", "center"),
            ]
        },
    ),
    "matrix_net": (
        "xcornernet_lite",
        {
            "subnet_anchors_heats": "heatmap.center",
            "subnet_tl_corners_regr": "to_tl.center",
            "subnet_br_corners_regr": "to_br.center",
        },
    ),
}
# The classifier, and the last norm of ResNet-50, 101 and 152 alike, never get a gradient.
_UNUSED = ("backbone.fc.", "backbone.layer4.2.bn3.")


def convert_authors_weights(weights: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], str]:
    """Rename the state dict of a Corners or Centers model; also name the config that runs it."""
    trunk = next((name for name in _MODELS if f"net.{name}.resnet.conv1.weight" in weights), None)
    if trunk is None:
        raise InputError("this is not a checkpoint of the authors' Corners or Centers model")
    family, towers = _MODELS[trunk]
    prefixes = {f"net.{trunk}.{theirs}.": f"{ours}." for theirs, ours in _TRUNK.items()}
    for theirs, ours in towers.items():
        prefixes[f"net.{theirs}.subnet_output."] = f"bbox_head.{ours}.output."
        for i in range(4):
            prefixes[f"net.{theirs}.subnet_base.{i}."] = f"bbox_head.{ours}.hidden.{i}.conv."
    renamed = {_rename(key, prefixes): value for key, value in weights.items()}
    # Each bottleneck has three convolutions; the stem and the classifier make up the depth.
    depth = 3 * sum(key.endswith(".conv3.weight") for key in renamed) + 2
    used = {key: value for key, value in renamed.items() if not key.startswith(_UNUSED)}
    return used, f"{family}_r{depth}_x19_authors"


def _rename(key: str, prefixes: Mapping[str, str]) -> str:
    for theirs, ours in prefixes.items():
        if key.startswith(theirs):
            return ours + key.removeprefix(theirs)
    raise InputError(f"the checkpoint holds {key!r}, which the authors' models do not have")
