"""What a checkpoint of this package holds, and what it leaves out."""

import re
from pathlib import PurePath
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.utils import apply_to

from .reading import FORMAT_VERSION


def make_plain(checkpoint: dict) -> None:
    """Stamp a checkpoint, and leave nothing in it that ``weights_only=True`` would refuse."""
    checkpoint["meta"]["format_version"] = FORMAT_VERSION
    checkpoint.get("message_hub", {})["log_scalars"] = {}
    for key in checkpoint.keys() - {"state_dict"}:
        checkpoint[key] = apply_to(
            checkpoint[key], lambda x: isinstance(x, np.generic), np.generic.item
        )


def make_shareable(checkpoint: dict, cfg: Config) -> None:
    """Keep only the weights and their description, without the folders of this machine."""
    for key in checkpoint.keys() - {"state_dict", "meta"}:
        del checkpoint[key]
    private = _without_folders(cfg.to_dict())
    checkpoint["meta"]["cfg"] = Config(private, format_python_code=False).pretty_text


def _without_folders(node: Any) -> Any:
    if isinstance(node, dict):
        kept = ("classes", "metainfo")  # A class may have any name.
        return {k: v if k in kept else _without_folders(v) for k, v in node.items()}
    if isinstance(node, list | tuple):
        return type(node)(_without_folders(child) for child in node)
    if isinstance(node, str) and node.startswith(("/", "~", "../")):
        path = PurePath(node)
        return f".../{path.name}" if path.suffix else "..."
    if isinstance(node, str) and "://" in node:
        return re.sub(r"(?<=://)[^/]*@|\?.*", "", node)  # A URL may hold a password or a signature.
    return node
