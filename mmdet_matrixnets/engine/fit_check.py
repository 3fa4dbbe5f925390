"""Refuse weights that would leave a model partly random, or name its classes wrongly."""

from collections.abc import Sequence

from mmengine.model import BaseTTAModel, is_model_wrapper
from torch import nn

from ..errors import InputError


def check_checkpoint_fits(
    checkpoint: dict, model: nn.Module, classes: Sequence[str] | None
) -> None:
    """Raise ``InputError`` unless the checkpoint has every weight of the model, and its classes."""
    trained = checkpoint.get("meta", {}).get("dataset_meta", {}).get("classes")
    if trained and classes and list(trained) != list(classes):
        raise InputError(
            f"the checkpoint was trained on {_describe(trained)}, but the data has "
            f"{_describe(classes)}. Pass --data with the folder that it was trained on."
        )
    weights = checkpoint.get("state_dict", checkpoint)
    given = {key.removeprefix("module."): value for key, value in weights.items()}
    while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
        model = model.get_submodule("module")
    needed = model.state_dict()
    unfit = [
        key
        for key, value in needed.items()
        if not key.endswith("num_batches_tracked")
        and (key not in given or given[key].shape != value.shape)
    ]
    if unfit:
        raise InputError(
            f"the checkpoint does not fit the config: {len(unfit)} of the model's {len(needed)} "
            f"tensors are missing or have another shape, such as {unfit[0]}. Use the config that "
            "it was trained with; the authors' files need `matrixnets convert` first."
        )


def _describe(classes: Sequence[str]) -> str:
    shown = ", ".join(map(repr, classes[:8]))
    return f"{len(classes)} classes ({shown}{', ...' if len(classes) > 8 else ''})"
