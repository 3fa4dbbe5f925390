"""Read checkpoints without running code from them, and find the last whole one."""

import io
import pickle
import re
import struct
import warnings
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from mmengine import fileio
from safetensors import SafetensorError
from safetensors.torch import load_file

from ..compat.lock import STACK_LOCK
from ..errors import InputError
from .legacy_format import read_legacy
from .sources import local_file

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


def read_plain(source: str | Path) -> Any:
    """Read a file, a URL or any of MMEngine's schemes onto the CPU, as tensors and plain values."""
    try:
        return _load(str(source))
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"the checkpoint {source} does not exist") from None
    except OSError as error:
        raise InputError(f"the checkpoint {source} cannot be read: {error}") from None
    except pickle.UnpicklingError:
        raise InputError(
            f"{source} is not a whole file of plain PyTorch weights. Loading anything else could "
            "run code from it; save the weights again as tensors, numbers and text only."
        ) from None
    except (
        RuntimeError,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
        struct.error,
        SafetensorError,
    ):
        raise InputError(f"{source} is not a whole file of plain PyTorch weights") from None


def read_checkpoint(source: str | Path) -> dict:
    """Read plain data with a ``meta`` and a ``state_dict``, even if the file is only weights."""
    content = read_plain(source)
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
    if "config" in meta:  # This is MMDetection 2's key, whose text Runner.resume would run.
        meta["old_cfg"] = meta.pop("config")
    if "message_hub" in checkpoint:
        hub = checkpoint["message_hub"]
        hub["log_scalars"] = {}
        hub["resumed_keys"] = {
            k: v for k, v in hub["resumed_keys"].items() if k in hub["runtime_info"]
        }
    return checkpoint


def _load(source: str) -> Any:
    path = local_file(source)
    if path and path.suffix == ".safetensors":
        # No backbone has ImageNet's classifier.
        return {key: value for key, value in load_file(path).items() if not key.startswith("fc.")}
    with path.open("rb") if path else io.BytesIO(fileio.get(source)) as file:
        content = _read_archive(path or file) if zipfile.is_zipfile(file) else read_legacy(file)
    if source.startswith("mmcls://"):
        weights = content.get("state_dict", content).items()
        return {k.removeprefix("backbone."): v for k, v in weights if k.startswith("backbone.")}
    return content


def _read_archive(file: Path | IO[bytes]) -> Any:
    if not isinstance(file, Path):
        file.seek(0)
    # PyTorch keeps one list of allowed classes for the whole process.
    with STACK_LOCK, torch.serialization.safe_globals(_ALLOWED), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected pickle protocol|Environment variable TORCH")
        return torch.load(file, "cpu", weights_only=True, mmap=isinstance(file, Path))


def trained_classes(checkpoint: dict) -> tuple[str, ...]:
    """Return the classes of a checkpoint, or nothing if it does not say."""
    meta = checkpoint["meta"]
    data = meta.get("dataset_meta") or {}
    if data.get("classes"):
        return tuple(data["classes"])
    # Older releases of MMDetection had these keys, and the oldest wrote COCO's spaces as "_".
    names = tuple(data.get("CLASSES") or meta.get("CLASSES") or ())
    is_old_coco = len(names) == 80 and "traffic_light" in names
    return tuple(name.replace("_", " ") for name in names) if is_old_coco else names


def trained_pixel_range(checkpoint: dict) -> tuple[float, float] | None:
    """Return the values of a deep image that the model saw as black and white, if it has them."""
    return (checkpoint["meta"].get("dataset_meta") or {}).get("pixel_range")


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
