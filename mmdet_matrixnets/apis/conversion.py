"""Convert a checkpoint of the authors' implementation."""

import os
from pathlib import Path

import torch
from mmdet.datasets import CocoDataset

from ..checkpoints.authors import convert_authors_weights
from ..checkpoints.reading import FORMAT_VERSION, read_checkpoint
from ..config import load_config
from ..errors import InputError
from ..files import replacing


def convert(source: str | Path, output: str | Path) -> str:
    """Write a Corners or Centers model as a new checkpoint, and return the name of its config."""
    if os.path.lexists(output):
        raise InputError(f"{output} exists; remove it, or choose another name")
    converted, config = convert_authors_weights(read_checkpoint(source)["state_dict"])
    meta = {
        "dataset_meta": {"classes": CocoDataset.METAINFO["classes"]},
        "cfg": load_config(config).pretty_text,
        "format_version": FORMAT_VERSION,
    }
    with replacing(Path(output)) as partial, partial.open("wb") as file:
        torch.save({"state_dict": converted, "meta": meta}, file)
    return config
