"""Route the weights that a config names through this package's reader."""

import copy
from typing import Any

from mmengine.runner import CheckpointLoader

from ..config import nested_dicts
from .reading import read_plain

_PLAIN = "plain://"


@CheckpointLoader.register_scheme(prefixes=(_PLAIN, "hf://", r"(?!\w+://).*\.safetensors$"))
def load_from_plain(filename: str, map_location: str | None = None) -> Any:
    """Teach MMEngine safetensors, the Hugging Face hub, and the names of ``with_plain_loading``."""
    return read_plain(without_scheme(filename))


def with_plain_loading(model_cfg: dict) -> dict:
    """Return a copy of a model's config whose weights cannot run code, as MMEngine's reader can."""
    model_cfg = copy.deepcopy(model_cfg)
    for part in nested_dicts(model_cfg):
        for key in part.keys() & {"checkpoint", "pretrained", "teacher_ckpt"}:
            if isinstance(part[key], str):
                part[key] = _PLAIN + without_scheme(part[key])
    return model_cfg


def without_scheme(source: object) -> str:
    """Return the name that the user gave, of a file that ``with_plain_loading`` has renamed."""
    return str(source).removeprefix(_PLAIN)
