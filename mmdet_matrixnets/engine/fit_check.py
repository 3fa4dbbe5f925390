"""Refuse a checkpoint that would silently give another model or run than was asked for."""

from collections.abc import Sequence

from mmengine.model import BaseTTAModel, is_model_wrapper
from mmengine.runner import EpochBasedTrainLoop, Runner
from torch import nn

from ..errors import InputError

_REMEDY = "Use the config and the options that it was trained with."


def describe_layout(model: nn.Module) -> dict | None:
    """Return, as plain data, what the weights of a matrix model depend on but do not show."""
    layout = getattr(_unwrap(model), "layout", None)
    names = ("layers", "base_range", "base_stride")
    return None if layout is None else {name: getattr(layout, name) for name in names}


def check_fits(checkpoint: dict, model: nn.Module, classes: Sequence[str] | None) -> None:
    """Raise ``InputError`` unless the checkpoint has the model's weights, layout and classes."""
    meta = checkpoint.get("meta", {})
    trained = meta.get("dataset_meta", {}).get("classes")
    if trained and classes and list(trained) != list(classes):
        raise InputError(
            f"the checkpoint was trained on {_describe(trained)}, but the data has "
            f"{_describe(classes)}. Pass --data with the folder that it was trained on."
        )
    weights = checkpoint.get("state_dict", checkpoint)
    given = {key.removeprefix("module."): value for key, value in weights.items()}
    needed = _unwrap(model).state_dict()
    unfit = [key for key in needed if key not in given or given[key].shape != needed[key].shape]
    # A deeper backbone has every tensor of a shallower one, so the surplus counts too.
    unfit += [key for key in given if key.startswith("backbone.layer") and key not in needed]
    unfit = [key for key in unfit if not key.endswith("num_batches_tracked")]
    if unfit:
        raise InputError(
            f"the checkpoint does not fit the config: {len(unfit)} tensors are missing, surplus or "
            f"of another shape, such as {unfit[0]}. {_REMEDY} The authors' files need "
            "`matrixnets convert` first."
        )
    if meta.get("layout") and meta["layout"] != describe_layout(model):
        raise InputError(f"the checkpoint has another layout, {meta['layout']}. {_REMEDY}")


def check_resumable(checkpoint: dict, runner: Runner) -> None:
    """Raise ``InputError`` unless the checkpoint holds the optimiser of a run of this length."""
    fine_tune = "To start a new schedule from its weights, pass --cfg-options load_from=CHECKPOINT."
    if "optimizer" not in checkpoint:
        raise InputError(f"the checkpoint has no optimiser to resume. {fine_tune}")
    key = "max_epochs" if isinstance(runner.train_loop, EpochBasedTrainLoop) else "max_iters"
    saved = checkpoint["message_hub"]["runtime_info"].get(key)
    if saved not in (None, getattr(runner, key)):
        raise InputError(
            f"the checkpoint's learning rates were planned for {key}={saved}, not "
            f"{getattr(runner, key)}. {_REMEDY} {fine_tune}"
        )


def _unwrap(model: nn.Module) -> nn.Module:
    while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
        model = model.get_submodule("module")
    return model


def _describe(classes: Sequence[str]) -> str:
    shown = ", ".join(map(repr, classes[:8]))
    return f"{len(classes)} classes ({shown}{', ...' if len(classes) > 8 else ''})"
