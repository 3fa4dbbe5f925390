"""``matrixnets convert``."""

import argparse
import pickle
from pathlib import Path

import torch
from mmdet.datasets import CocoDataset

from ..engine.authors import convert_authors_weights
from ..errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", type=Path, metavar="AUTHORS.pkl", help="a Corners or Centers file"
    )
    parser.add_argument("output", type=Path, metavar="OUT.pth", help="the file to create")


def run(args: argparse.Namespace) -> None:
    if args.output.exists():
        raise InputError(f"{args.output} exists; remove it, or choose another name")
    try:
        weights = torch.load(args.source, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"{args.source}: {error.strerror}") from error
    except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise InputError(f"{args.source} is not a whole file of plain PyTorch weights") from error
    if not isinstance(weights, dict) or not weights:
        raise InputError(f"{args.source} holds no state dict")
    converted, config = convert_authors_weights(weights)
    checkpoint = {
        "state_dict": converted,
        "meta": {"dataset_meta": {"classes": CocoDataset.METAINFO["classes"]}},
    }
    args.output.parent.mkdir(parents=True, exist_ok=True)
    torch.save(checkpoint, args.output)
    print(f"Wrote {args.output}. Run it with the config {config}.")
