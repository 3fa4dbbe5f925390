"""Teach MMEngine to load backbone weights from safetensors, on the Hugging Face hub or on disk."""

from pathlib import Path

from mmengine.runner import CheckpointLoader
from safetensors.torch import load_file
from torch import Tensor

from ..errors import InputError


@CheckpointLoader.register_scheme(prefixes="hf://")
def load_from_hub(filename: str, map_location: str | None = None) -> dict[str, Tensor]:
    """Load ``hf://OWNER/MODEL``, which is downloaded once and then read from the hub's cache."""
    from huggingface_hub import hf_hub_download  # Slow to import, and most runs never need it.

    try:
        path = hf_hub_download(filename.removeprefix("hf://"), "model.safetensors")
    except OSError as error:
        raise InputError(
            f"could not fetch {filename}: {error}\nTo start from a local file, pass "
            "--cfg-options model.backbone.init_cfg.checkpoint=FILE"
        ) from error
    return load_safetensors(path, map_location)


@CheckpointLoader.register_scheme(prefixes=r"(?!\w+://).*\.safetensors$")
def load_safetensors(filename: str, map_location: str | None = None) -> dict[str, Tensor]:
    """Load a local safetensors file, without the ImageNet classifier that no backbone has."""
    weights = load_file(Path(filename).expanduser())
    return {key: value for key, value in weights.items() if not key.startswith("fc.")}
