"""Checkpoints beside their exported graphs: AP on the same images, and the time for one."""

import argparse
import os
import tempfile
import time
from functools import partial
from pathlib import Path

import torch

from benchmarks.timing import compare, hardware, milliseconds, print_table
from mmdet_matrixnets import Detector
from mmdet_matrixnets.datasets.folder import Folder
from mmdet_matrixnets.datasets.images import read_image
from mmdet_matrixnets.export import export_onnx
from mmdet_matrixnets.export.samples import Samples


def row(checkpoint: Path, samples: Samples, size: list[int] | None) -> list[str]:
    with tempfile.TemporaryDirectory() as scratch:
        start, path = time.perf_counter(), Path(scratch, "model.onnx")
        detector = Detector(checkpoint, device="cpu")
        size = export_onnx(detector, path, size).preprocessing.input_size
        seconds = time.perf_counter() - start
        both = {"torch": detector, "onnx": Detector(path)}
    scores = (samples.average_precision(partial(run, score_thr=0)) for run in both.values())
    some = list(map(read_image, samples.at_most(10).paths))
    times = compare({name: partial(run, some) for name, run in both.items()}, seconds=3)
    return [
        str(checkpoint),
        "{} x {}".format(*size) if size else "any",
        *(" / ".join(f"{value:.2f}" for value in each.values()) for each in scores),
        *(milliseconds(total / len(some)) for total in times.values()),
        f"{seconds:.0f} s",
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.export", description=__doc__)
    parser.add_argument("data", type=Path, help="a folder, whose validation images are used")
    parser.add_argument("checkpoints", type=Path, nargs="+")
    parser.add_argument("--size", type=int, nargs=2, metavar=("HEIGHT", "WIDTH"))
    parser.add_argument("--images", type=int, default=100, help="how many to score")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(torch.get_num_threads())  # ONNX Runtime gets as many.
    samples = Samples.of(Folder(args.data).require("val")).at_most(args.images)
    header = ["Checkpoint", "Input", "AP, PyTorch", "AP, ONNX Runtime"]
    header += ["PyTorch", "ONNX Runtime", "Export"]
    rows = (row(path, samples, args.size) for path in args.checkpoints)
    print_table(f"Measured on {hardware()}", header, rows)


if __name__ == "__main__":
    main()
