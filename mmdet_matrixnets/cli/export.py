"""``matrixnets export``."""

import argparse
from pathlib import Path

from .. import apis
from ..errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a file or a URL")
    parser.add_argument("output", type=Path, metavar="OUT.onnx", help="the file to write")
    parser.add_argument(
        "--size",
        type=int,
        nargs=2,
        metavar=("HEIGHT", "WIDTH"),
        help="the graph's input; default: the least that held every validation image",
    )
    parser.add_argument(
        "--check",
        type=Path,
        nargs="+",
        default=(),
        metavar="IMAGE",
        help="also compare with PyTorch on these",
    )
    parser.add_argument(
        "--score-thr", type=float, help="the least score; default: the one that validated best"
    )
    parser.add_argument(
        "--config", help="for a checkpoint that carries none, or has your own parts"
    )


def run(args: argparse.Namespace) -> None:
    if args.output.suffix.lower() != ".onnx":
        raise InputError(f"the output's name must end in .onnx, unlike {args.output}")
    detector = apis.Detector(args.checkpoint, args.config, "cpu")
    from ..export import export_onnx  # It imports PyTorch.

    print("Converting the model; this can take a minute or two.", flush=True)
    prepare, agreement = export_onnx(detector, args.output, args.size, args.check, args.score_thr)
    (height, width), longest = prepare.input_size, prepare.scaling.max_sides[0]
    print(f"Wrote {args.output}, for inputs {height} high and {width} wide.")
    if args.size and max(args.size) > 1.2 * longest:
        print(f"Pictures are still scaled to at most {longest} pixels, as the model was tested.")
    if not (args.size or detector.network.input_size):
        print("The checkpoint does not say how large its images were. Pass their --size to fit it.")
    print(f"ONNX Runtime against PyTorch: {agreement}.")
