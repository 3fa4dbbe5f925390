"""``matrixnets convert``."""

import argparse
from pathlib import Path

from .. import apis


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", type=Path, metavar="AUTHORS.pkl", help="a Corners or Centers file"
    )
    parser.add_argument("output", type=Path, metavar="OUT.pth", help="the file to create")


def run(args: argparse.Namespace) -> None:
    config = apis.convert(args.source, args.output)
    print(f"Wrote {args.output}. Its config is {config}.")
