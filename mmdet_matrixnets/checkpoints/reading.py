"""Read checkpoints without running code from them, and find the last whole one."""

import contextlib
import hashlib
import os
import pickle
import re
import struct
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.runner import CheckpointLoader
from mmengine.utils import apply_to
from safetensors import SafetensorError

from ..errors import InputError

# Files without a version, MMDetection's among them, are read alike; they lack meta["metrics"].
FORMAT_VERSION = 1


class _Discarded:
    """Stands in for MMEngine's history of logged losses, and for the methods pickled with it."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass


class _DiscardedAttribute(_Discarded):
    """PyTorch allows each stand-in under one name only."""


_ALLOWED: list[Any] = [
    (_Discarded, "mmengine.logging.history_buffer.HistoryBuffer"),
    (_DiscardedAttribute, "builtins.getattr"),
    np.ndarray,
    np.dtype,
    *{type(np.dtype(code)) for code in "?bhilBfd"},
]
# NumPy 2 renamed its core, and files of both ages are about.
for _function in (np.zeros(0).__reduce__()[0], np.float64().__reduce__()[0]):
    for _core in ("core", "_core"):
        _ALLOWED.append((_function, f"numpy.{_core}.multiarray.{_function.__name__}"))  # type: ignore[union-attr]


@contextlib.contextmanager
def weights_only(source: object) -> Iterator[None]:
    """Make every ``torch.load`` in the block refuse code, even one that MMEngine retries."""
    names = ("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
    saved = {name: os.environ.pop(name) for name in names if name in os.environ}
    os.environ[names[0]] = "1"
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected pickle protocol|Environment variable TORCH")
            yield
    except pickle.UnpicklingError:
        raise InputError(
            f"{source} is not a whole file of plain PyTorch weights. Loading anything else could "
            "run code from it; save the weights again as tensors, numbers and text only."
        ) from None
    finally:
        del os.environ[names[0]]
        os.environ.update(saved)


def read_checkpoint(source: str | Path) -> dict:
    """Read a file, a URL or any of MMEngine's schemes onto the CPU, as plain data.

    The result has a ``meta`` and a ``state_dict``, even if the file holds only weights.
    """
    try:
        with weights_only(source):
            content = _load(str(source))
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"the checkpoint {source} does not exist") from None
    except OSError as error:
        raise InputError(f"the checkpoint {source} cannot be read: {error}") from None
    except (RuntimeError, EOFError, LookupError, ValueError, struct.error, SafetensorError):
        raise InputError(f"{source} is not a whole file of plain PyTorch weights") from None
    checkpoint = (
        content
        if isinstance(content, dict) and "state_dict" in content
        else {"state_dict": content}
    )
    weights, meta = checkpoint["state_dict"], checkpoint.setdefault("meta", {})
    if not (isinstance(weights, dict) and weights and isinstance(meta, dict)):
        raise InputError(f"{source} holds no state dict")
    if meta.get("format_version", 0) not in range(FORMAT_VERSION + 1):
        raise InputError(
            f"{source} has format version {meta['format_version']!r}, and this package reads up to "
            f"{FORMAT_VERSION}. Upgrade mmdet-matrixnets."
        )
    for key in [key for key in weights if str(key).startswith("module.")]:
        weights[key.removeprefix("module.")] = weights.pop(key)
    meta.pop("config", None)  # Runner.resume would run this text.
    if "message_hub" in checkpoint:
        hub = checkpoint["message_hub"]
        hub["log_scalars"] = {}
        hub["resumed_keys"] = {
            k: v for k, v in hub["resumed_keys"].items() if k in hub["runtime_info"]
        }
    return checkpoint


def _load(source: str) -> Any:
    is_url = source.startswith(("http://", "https://"))
    if not is_url and (re.match(r"[\w:-]+://", source) or source.endswith(".safetensors")):
        return CheckpointLoader.load_checkpoint(source, "cpu")
    with torch.serialization.safe_globals(_ALLOWED):
        if is_url:
            # The hub would cache every URL that ends in best.pth under one name.
            name = f"{hashlib.sha256(source.encode()).hexdigest()[:16]}.pth"
            return torch.hub.load_state_dict_from_url(
                source, map_location="cpu", file_name=name, weights_only=True
            )
        path = Path(source).expanduser()
        return torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))


def make_plain(checkpoint: dict) -> None:
    """Stamp a checkpoint, and leave nothing in it that ``weights_only=True`` would refuse."""
    checkpoint["meta"]["format_version"] = FORMAT_VERSION
    checkpoint.get("message_hub", {})["log_scalars"] = {}
    for key in checkpoint.keys() - {"state_dict"}:
        checkpoint[key] = apply_to(
            checkpoint[key], lambda x: isinstance(x, np.generic), np.generic.item
        )


def trained_classes(checkpoint: dict) -> tuple[str, ...]:
    """Return the classes of a checkpoint, or nothing if it does not say."""
    meta = checkpoint["meta"]
    return tuple((meta.get("dataset_meta") or {}).get("classes") or meta.get("CLASSES") or ())


def numbered_checkpoints(folder: Path, template: str) -> dict[int, Path]:
    """Return the files that a template such as ``epoch_{}.pth`` names, by rising number."""
    pattern = r"(\d+)".join(map(re.escape, re.split(r"\{.*?\}", template)))
    matches = ((re.fullmatch(pattern, path.name), path) for path in folder.glob("*"))
    return dict(sorted((int(match[1]), path) for match, path in matches if match))


def last_whole_checkpoint(work_dir: Path) -> Path | None:
    """Return the latest checkpoint of a work directory that was written to its end."""
    # MMEngine's pointer is not written atomically, and is wrong once the directory has moved.
    found = [
        path
        for template in ("epoch_{}.pth", "iter_{}.pth")
        for path in numbered_checkpoints(work_dir, template).values()
    ]
    if not found and (pointer := work_dir / "last_checkpoint").is_file():
        found = [Path(pointer.read_text().strip())]
    return next(filter(zipfile.is_zipfile, reversed(found)), None)
