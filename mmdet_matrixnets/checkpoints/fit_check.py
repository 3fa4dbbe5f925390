"""Refuse a checkpoint that would silently give another model or run than was asked for."""

import re
from collections.abc import Sequence

from mmdet.models.backbones import ResNet
from mmengine.model import BaseTTAModel, is_model_wrapper
from mmengine.runner import EpochBasedTrainLoop, Runner
from torch import nn

from ..datasets.classes import describe_classes
from ..errors import InputError
from .reading import read_checkpoint, trained_classes
from .schemes import without_scheme

_REMEDY = "Use the config and the options that it was trained with."
WEIGHTS_REMEDY = f"{_REMEDY} The authors' files need `matrixnets convert` first."


def describe_layout(model: nn.Module) -> dict | None:
    """Return, as plain data, what the weights of a matrix model depend on but do not show."""
    layout = getattr(unwrap(model), "layout", None)
    names = ("layers", "base_range", "base_stride")
    return None if layout is None else {name: getattr(layout, name) for name in names}


def check_fits(checkpoint: dict, model: nn.Module, classes: Sequence[str] | None) -> None:
    """Raise ``InputError`` unless the checkpoint has the model's weights, layout and classes."""
    trained = trained_classes(checkpoint)
    if trained and classes and trained != tuple(classes):
        raise InputError(
            f"the checkpoint was trained on {describe_classes(trained)}, but the data has "
            f"{describe_classes(classes)}. Pass --data with the folder that it was trained on, or "
            "fine-tune it with `matrixnets train --load-from CHECKPOINT`."
        )
    check_weights(checkpoint["state_dict"], unwrap(model).state_dict())
    layout = checkpoint["meta"].get("layout")
    if layout and layout != describe_layout(model):
        raise InputError(f"the checkpoint has another layout, {layout}. {_REMEDY}")


def check_pretrained(module: nn.Module, init_cfg: dict) -> None:
    """Refuse backbone weights of which MMEngine would skip some, with only a warning."""
    if isinstance(module, ResNet):
        prefix = f"{init_cfg['prefix'].rstrip('.')}." if init_cfg.get("prefix") else ""
        source = without_scheme(init_cfg["checkpoint"])
        weights = read_checkpoint(source)["state_dict"]
        # Norms and plug-ins may differ from those of the pretrained network.
        given, needed = (
            {f"backbone.{key}": value for key, value in part if re.search(r"conv\d\.weight", key)}
            for part in (
                ((key.removeprefix(prefix), value) for key, value in weights.items()),
                module.state_dict().items(),
            )
        )
        remedy = f"{source} must hold this ResNet's weights, under torchvision's keys."
        check_weights(given, needed, remedy)


def check_resumable(checkpoint: dict, runner: Runner) -> None:
    """Raise ``InputError`` unless the checkpoint holds the optimiser of a run of this length."""
    fine_tune = "To start a new schedule from its weights, pass --load-from CHECKPOINT."
    if not {"optimizer", "message_hub"} <= checkpoint.keys():
        raise InputError(f"the checkpoint has no optimiser to resume. {fine_tune}")
    key = "max_epochs" if isinstance(runner.train_loop, EpochBasedTrainLoop) else "max_iters"
    saved = checkpoint["message_hub"]["runtime_info"].get(key)
    plans_again = getattr(runner.train_loop, "minutes", None)
    if saved not in (None, getattr(runner, key)) and not plans_again:
        raise InputError(
            f"the checkpoint's learning rates were planned for {key}={saved}, not "
            f"{getattr(runner, key)}. {_REMEDY} {fine_tune}"
        )


def unwrap(model: nn.Module) -> nn.Module:
    """Return the detector within the wrappers for several processes and for ``--tta``."""
    while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
        model = model.get_submodule("module")
    return model


def check_weights(given: dict, needed: dict, remedy: str = WEIGHTS_REMEDY) -> None:
    """Raise ``InputError`` unless one state dict has each tensor of another, in its shape."""
    unfit = [key for key in needed if getattr(given.get(key), "shape", None) != needed[key].shape]
    # A deeper backbone or tower has every tensor of a shallower one, so the surplus counts too.
    deeper = re.compile(r"backbone\.layer|.*\.(hidden|cls_convs|reg_convs)\.\d+\.conv\.")
    unfit += [key for key in given if deeper.match(key) and key not in needed]
    unfit = [key for key in unfit if not key.endswith("num_batches_tracked")]
    if unfit:
        raise InputError(
            f"the checkpoint does not fit the config: {len(unfit)} tensors are missing, surplus or "
            f"of another shape, such as {unfit[0]}. {remedy}"
        )
