"""``matrixnets predict``."""

import argparse
from pathlib import Path

from ..apis import Detector
from ..errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a file or a URL")
    parser.add_argument("inputs", nargs="+", type=Path, metavar="INPUT", help="images and folders")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where to write")
    parser.add_argument(
        "--score-thr", type=float, default=0.3, help="the least score to draw; default: 0.3"
    )
    parser.add_argument("--no-pictures", action="store_true", help="write only predictions.json")
    parser.add_argument("--amp", action="store_true", help="use mixed precision, on GPU or CPU")
    parser.add_argument("--device", help="such as cpu or cuda:1; default: the GPU, if there is one")
    parser.add_argument(
        "--config", help="for a checkpoint that carries none, or has your own parts"
    )


def run(args: argparse.Namespace) -> None:
    detector = Detector(args.checkpoint, args.config, args.device, args.amp)
    failures = detector.predict(args.inputs, args.out, args.score_thr, not args.no_pictures)
    pictures = "" if args.no_pictures else f", and the pictures in {args.out / 'pictures'}"
    print(f"The detections are in {args.out / 'predictions.json'}{pictures}")
    if failures:
        raise InputError(f"{len(failures)} of the files could not be read; they are named above")
