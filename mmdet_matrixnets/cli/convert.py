"""``matrixnets convert``."""

import argparse
from pathlib import Path

import torch
from mmdet.datasets import CocoDataset

from ..checkpoints.authors import convert_authors_weights
from ..checkpoints.reading import FORMAT_VERSION, read_checkpoint
from ..config import load_config
from ..errors import InputError
from ..files import replacing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", type=Path, metavar="AUTHORS.pkl", help="a Corners or Centers file"
    )
    parser.add_argument("output", type=Path, metavar="OUT.pth", help="the file to create")


def run(args: argparse.Namespace) -> None:
    if args.output.exists():
        raise InputError(f"{args.output} exists; remove it, or choose another name")
    converted, config = convert_authors_weights(read_checkpoint(args.source)["state_dict"])
    meta = {
        "dataset_meta": {"classes": CocoDataset.METAINFO["classes"]},
        "cfg": load_config(config).pretty_text,
        "format_version": FORMAT_VERSION,
    }
    with replacing(args.output) as partial:
        torch.save({"state_dict": converted, "meta": meta}, partial)
    print(f"Wrote {args.output}. Its config is {config}.")
