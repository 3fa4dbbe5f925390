"""``matrixnets predict``."""

import argparse
from pathlib import Path

from .. import apis
from ..errors import InputError
from .common import add_model_arguments, add_runtime_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a file or a URL, or an exported .onnx file")
    parser.add_argument(
        "inputs", nargs="+", type=Path, metavar="INPUT", help="images, videos and folders"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where to write")
    parser.add_argument(
        "--score-thr",
        type=float,
        help="the least score in pictures and labels; default: the checkpoint's, or 0.3",
    )
    parser.add_argument(
        "--format",
        choices=["yolo", "yolo-obb", "voc", "labelme", "csv", "coco"],
        help="also write labels with their images, for a labelling tool or train --data",
    )
    parser.add_argument("--no-pictures", action="store_true", help="draw nothing")
    parser.add_argument("--classes", nargs="+", metavar="NAME", help="keep only these classes")
    parser.add_argument("--iou", type=float, help="suppress boxes that overlap by more than this")
    parser.add_argument("--agnostic", action="store_true", help="suppress across classes too")
    parser.add_argument(
        "--frame-step", type=int, default=1, metavar="N", help="take every Nth frame of a video"
    )
    add_model_arguments(parser)
    add_runtime_argument(parser)
    parser.add_argument("--device", help="such as cpu or cuda:1; default: the GPU, if there is one")
    parser.add_argument(
        "--config", help="for a checkpoint that carries none, or has your own parts"
    )


def run(args: argparse.Namespace) -> None:
    detector = apis.Detector(
        args.checkpoint, args.config, args.device, args.amp, args.scale, args.runtime
    )
    failures = detector.predict(
        args.inputs,
        args.out,
        args.score_thr,
        not args.no_pictures,
        format=args.format,
        frame_step=args.frame_step,
        classes=args.classes,
        iou=args.iou,
        agnostic=args.agnostic,
    )
    pictures = "" if args.no_pictures else f", and the pictures in {args.out / 'pictures'}"
    print(f"The detections are in {args.out / 'predictions.json'}{pictures}")
    if args.format:
        print(
            f"{args.out} is now a {args.format} folder. Correct its labels, and pass it as --data."
        )
    if failures:
        raise InputError(f"{len(failures)} of the files could not be read; they are named above")
