"""``matrixnets analyze``."""

import argparse
from pathlib import Path

from .. import apis


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path, metavar="DIR", help="a folder, as for train --data")
    parser.add_argument("--config", help="one to fit and draw, in place of the automatic recipe")
    parser.add_argument("--scale", type=float, metavar="F", help="as for train")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("work_dirs/analyze"),
        metavar="DIR",
        help="default: %(default)s",
    )


def run(args: argparse.Namespace) -> None:
    apis.analyze(args.data, config=args.config, out=args.out, scale=args.scale)
