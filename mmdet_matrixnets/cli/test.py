"""``matrixnets test``."""

import argparse
from pathlib import Path

from .. import apis
from .common import add_run_arguments, add_runtime_argument, keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", help="default: the one inside the checkpoint")
    parser.add_argument("checkpoint", help="the weights to evaluate, or an exported .onnx file")
    add_run_arguments(parser)
    add_runtime_argument(parser)
    parser.add_argument(
        "--eval", dest="metrics", nargs="+", choices=["bbox", "segm"], help="what to evaluate"
    )
    parser.add_argument("--tta", action="store_true", help="merge mirrored and rescaled views")
    parser.add_argument(
        "--split",
        choices=["train", "val", "test", "all"],
        help="the split of --data, or all of a folder that has none; default: val, or with "
        "--format-only test if there is one",
    )
    parser.add_argument(
        "--format-only",
        action="store_true",
        help="write results.bbox.json to the work directory, and evaluate nothing",
    )
    parser.add_argument("--show-dir", type=Path, metavar="DIR", help="draw the detections there")


def run(args: argparse.Namespace) -> None:
    apis.evaluate(**keywords(args))
