"""``matrixnets demo``."""

import argparse
from pathlib import Path

from .. import apis


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/demo"), metavar="DIR")


def run(args: argparse.Namespace) -> None:
    apis.demo(args.work_dir)
