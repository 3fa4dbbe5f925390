"""Find the file behind a checkpoint's name, downloading it once if need be."""

import hashlib
import http.client
import re
import shutil
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

import torch.hub
from mmengine.runner import checkpoint as zoos

from ..errors import InputError
from ..files import replacing
from ..progress import ProgressBar
from .zoo import published_models

TIMEOUT_SECONDS = 30
_REMEDY = (
    "Check the connection and HTTPS_PROXY, or download the file elsewhere and pass its path (for a "
    "backbone, as --cfg-options model.backbone.init_cfg.checkpoint=FILE)."
)
_ZOOS = {
    "torchvision": zoos.get_torchvision_models,
    "modelzoo": zoos.get_torchvision_models,
    "open-mmlab": zoos.get_external_models,
    "openmmlab": zoos.get_external_models,
    "mmcls": zoos.get_mmcls_models,
}


def local_file(source: str) -> Path | None:
    """Return the file of a path, a URL, ``hf://OWNER/MODEL`` or a name in one of MMEngine's zoos.

    A bare name that is no file may be one of MMDetection's models. The result is None for other
    remote storage, such as ``s3://``.
    """
    scheme, is_remote, name = source.partition("://")
    if not is_remote:
        path = Path(source).expanduser()
        is_bare = source == path.stem and not path.is_file()
        model = published_models().get(source) if is_bare else None
        return _download(model.url) if model else path
    if scheme == "hf":
        return _from_hub(name)
    if scheme in _ZOOS:
        urls = _ZOOS[scheme]()
        if scheme.startswith("open"):
            name = zoos.get_deprecated_model_names().get(name, name)
        if name not in urls:
            raise InputError(f"{scheme}:// has no model named {name!r}")
        return local_file(urls[name])
    return _download(source) if scheme in ("http", "https") else None


def _from_hub(model: str) -> Path:
    from huggingface_hub import hf_hub_download  # Slow to import, and most runs never need it.

    try:
        return Path(hf_hub_download(model, "model.safetensors"))
    except Exception as error:  # The hub passes on the errors of whichever HTTP client it uses.
        raise _failure(f"hf://{model}", error) from error


def _download(url: str) -> Path:
    name = Path(urlsplit(url).path).name
    # A zoo's names hold a checksum. Others, such as best.pth, do not tell two files apart.
    if not re.search(r"-[0-9a-f]{8,}\.", name):
        name = hashlib.sha256(url.encode()).hexdigest()[:16] + ".pth"
    path = Path(torch.hub.get_dir(), "checkpoints", name)
    if path.exists():
        return path
    try:
        with (
            urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response,
            replacing(path) as partial,
            partial.open("wb") as file,
            ProgressBar.wrapattr(response, "read", response.length, disable=None) as watched,
        ):
            shutil.copyfileobj(watched, file)
            if response.length:
                raise ConnectionError("the server stopped before the end of the file")
    except (OSError, http.client.HTTPException) as error:
        raise _failure(url, error) from error
    return path


def _failure(source: str, error: Exception) -> InputError:
    cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return InputError(f"could not fetch {source}: {cause}. {_REMEDY}")
