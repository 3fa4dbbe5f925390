"""``matrixnets train``."""

import argparse

from .. import apis
from .common import add_run_arguments, keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "config",
        nargs="?",
        help="a file, or the name of a shipped config; default: chosen for --data",
    )
    add_run_arguments(parser)
    parser.add_argument("--epochs", type=int, metavar="N", help="stretch the schedule to N epochs")
    parser.add_argument(
        "--minutes", type=float, metavar="N", help="finish in N minutes; default: 30 on a CPU"
    )
    parser.add_argument("--light", action="store_true", help="train a small model, for a CPU")
    parser.add_argument(
        "--no-flip", dest="flip", action="store_false", help="never mirror images, as for text"
    )
    parser.add_argument("--seed", type=int, metavar="N", help="make the run repeatable")
    parser.add_argument(
        "--resume",
        nargs="?",
        const=True,
        default=False,
        metavar="CHECKPOINT",
        help="continue from a checkpoint; by default, from the work directory's last",
    )
    parser.add_argument(
        "--load-from",
        metavar="CHECKPOINT",
        help="fine-tune these weights, whatever their classes; "
        "also a model of MMDetection's zoo, such as rtmdet_tiny_8xb32-300e_coco",
    )
    parser.add_argument(
        "--auto-scale-lr", action="store_true", help="scale the learning rate to the total batch"
    )
    parser.add_argument("--tensorboard", action="store_true", help="also log to TensorBoard")


def run(args: argparse.Namespace) -> None:
    apis.train(**keywords(args))
