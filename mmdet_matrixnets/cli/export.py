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
        help="fix the graph's input; default: any size for the automatic recipe's models, and for "
        "others the least that held every validation image",
    )
    parser.add_argument("--any-size", action="store_true", help="take pictures of any size")
    parser.add_argument("--batch", type=int, metavar="N", help="take N pictures at a time")
    parser.add_argument(
        "--int8", action="store_true", help="compute in 8 bits, which costs at most 1 AP"
    )
    parser.add_argument(
        "--data", type=Path, metavar="DIR", help="the folder for --int8; default: the run's own"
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

    print("Converting the model.", flush=True)
    options = {name: getattr(args, name) for name in ("any_size", "batch", "int8", "data")}
    report = export_onnx(detector, args.output, args.size, args.check, args.score_thr, **options)
    size, longest = report.preprocessing.input_size, report.preprocessing.scaling.max_sides[0]
    inputs = f"batches of {args.batch} inputs" if args.batch else "inputs"
    if size is None:
        print(f"Wrote {args.output}, for {inputs} of any size.")
    else:
        print(f"Wrote {args.output}, for {inputs} {size[0]} high and {size[1]} wide.")
        if args.size and max(args.size) > 1.2 * longest:
            print(f"Pictures are still scaled to at most {longest} pixels, as in testing.")
        if not (args.size or getattr(detector.network, "input_size", None)):
            print("The checkpoint does not say how large its images were; --size fits the input.")
    print(f"ONNX Runtime against PyTorch: {report.agreement}.")
    if report.rounding:
        print(report.rounding)
