"""The light model against YOLO on a CPU, from pixels to boxes: at equal input, and at equal AP.

It needs OpenVINO and Ultralytics, and checkpoints that were trained on the same folder.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

from benchmarks.timing import hardware, milliseconds, print_table, speedup, time_each
from benchmarks.yolo_graphs import Yolo
from mmdet_matrixnets import Detector
from mmdet_matrixnets.compat.precision import has_fast_amp
from mmdet_matrixnets.datasets.folder import Folder
from mmdet_matrixnets.datasets.images import read_image
from mmdet_matrixnets.export import export_onnx
from mmdet_matrixnets.export.samples import Samples

SHAPES = ((480, 640), (256, 2048))
ZOOMS = (1, 0.85, 0.7, 0.6, 0.5)
RUNTIMES = {"onnxruntime": "ONNX Runtime", "openvino": "OpenVINO"}
LIGHT = "x-Aligned, light"


class Way(NamedTuple):
    """How an exported model is run."""

    runtime: str
    precision: str

    def __str__(self) -> str:
        return f"{RUNTIMES[self.runtime]}, {self.precision}"


class Point(NamedTuple):
    model: str
    zoom: float
    way: Way
    seconds: float
    ap: float


def ours(files: Mapping[str, Path], way: Way, zoom: float = 1) -> Detector:
    path = files.get(way.precision, files["fp32"])
    detector = Detector(path, amp=way.precision == "bfloat16", runtime=way.runtime)
    prepare = detector.network.prepare
    scaling = prepare.scaling._replace(zoom=prepare.scaling.zoom * zoom)
    detector.network.prepare = prepare._replace(scaling=scaling)
    return detector


def theirs(peer: Yolo, graphs: Mapping, way: Way, zoom: float = 1) -> Callable:
    graph = graphs.get(way.precision, graphs["fp32"])
    return peer.detector(graph, way.runtime, way.precision == "bfloat16", round(zoom * peer.side))


def at_equal_input(
    checkpoint: Path, graph: Path, peers: list[Yolo], samples: Samples, seconds: float
) -> Iterator[list[str]]:
    for shape in SHAPES:
        pictures = [cv2.resize(read_image(path), shape[::-1]) for path in samples.at_most(2).paths]
        graphs = [peer.graph(shape) for peer in peers]
        for runtime, name in {None: "PyTorch", **RUNTIMES}.items():
            source = graph if runtime else checkpoint
            detectors = [Detector(source, device="cpu", scale=1, runtime=runtime)] + [
                peer.detector(own, runtime, side=max(shape)) if runtime else peer.in_pytorch(shape)
                for peer, own in zip(peers, graphs, strict=True)
            ]
            light, *others = time_each(dict(enumerate(detectors)), pictures, seconds).values()
            cells = (f"{milliseconds(other)} ({speedup(other, light, 2)})" for other in others)
            yield [f"{shape[1]} x {shape[0]}", name, milliseconds(light), *cells]


def ways(precisions: Sequence[str]) -> list[Way]:
    mixed = [Way("openvino", "bfloat16")] * has_fast_amp("cpu")
    return [Way(runtime, precision) for precision in precisions for runtime in RUNTIMES] + mixed


def choose_ways(models: Mapping[str, tuple], pictures: list, seconds: float) -> dict[str, Way]:
    """Time each model at its own scale in every way, and return the fastest."""
    detectors = {
        (name, way): open_(way) for name, (open_, kinds) in models.items() for way in ways(kinds)
    }
    times, columns = time_each(detectors, pictures, seconds), ways(["fp32", "int8"])
    rows = [[name, *(milliseconds(times.get((name, way))) for way in columns)] for name in models]
    print_table("Validation images, by precision", ["Model", *map(str, columns)], rows)
    for runtime, name in RUNTIMES.items():
        gain = speedup(*(times[LIGHT, Way(runtime, kind)] for kind in ("fp32", "int8")), 2)
        print(f"\nIn {name}, int8 makes the light model {gain} as fast.")
    return {name: min((k for k in times if k[0] == name), key=times.get)[1] for name in models}


def measure(
    models: Mapping[str, tuple], samples: Samples, peers: Mapping[str, float | None], seconds: float
) -> list[Point]:
    """Time each model in its fastest way. A peer gets its AP in fp32, whatever that way costs."""
    pictures = list(map(read_image, samples.at_most(4).paths))
    fastest = choose_ways(models, pictures, seconds)
    detectors = {
        (name, zoom): open_(fastest[name], zoom)
        for name, (open_, _) in models.items()
        for zoom in (ZOOMS if name == LIGHT else [1])
    }
    points = []
    for (name, zoom), time in time_each(detectors, pictures, seconds).items():
        detect, ap = detectors[name, zoom], peers.get(name)
        if name in peers:
            detect = models[name][0](Way("onnxruntime", "fp32"))
        if ap is None:
            ap = samples.average_precision(lambda p, run=detect: run(read_image(p), 0))["bbox"]
        points.append(Point(name, zoom, fastest[name], time, ap))
    return points


def print_points(points: list[Point], peers: list[str], count: int) -> None:
    rows = ([p.model, p.zoom, p.way, milliseconds(p.seconds), f"{p.ap:.1f}"] for p in points)
    header = ["Model", "Share of its scale", "Fastest way", "Time", "AP"]
    print_table(f"AP on {count} validation images", header, rows)
    for peer in (point for point in points if point.model in peers):
        times = [p.seconds for p in points if p.model == LIGHT and p.ap >= peer.ap]
        outcome = f"is {speedup(peer.seconds, min(times), 2)} as fast" if times else "falls short"
        print(f"\nAt the AP of {peer.model}, the light model {outcome}.")


def plot(points: list[Point], peers: list[str], title: str, path: Path) -> None:
    figure = Figure((6.4, 4), layout="constrained")
    axes = figure.subplots()
    for name in dict.fromkeys(point.model for point in points):
        own = [point for point in points if point.model == name]
        x, y = [1e3 * point.seconds for point in own], [point.ap for point in own]
        axes.plot(x, y, "s" if name in peers else "o-", label=f"{name} ({own[0].way})")
    axes.set(xscale="log", xlabel="Milliseconds from pixels to boxes", ylabel="AP", title=title)
    low, high = axes.get_xlim()
    ticks = np.outer(10 ** np.arange(5), [1, 1.5, 2, 3, 4, 5, 7]).ravel()
    axes.set_xticks(ticks[(low <= ticks) & (ticks <= high)])
    axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    figure.savefig(path, dpi=130)


def run(args: argparse.Namespace, scratch: Path) -> None:
    train, val = (Samples.of(Folder(args.data).require(name)) for name in ("train", "val"))
    val, models = val.at_most(args.images), {}
    for name, checkpoint in {LIGHT: args.light, "x-Aligned, accurate": args.accurate}.items():
        if checkpoint:
            files = {kind: scratch / f"{name}, {kind}.onnx" for kind in ("fp32", "int8")}
            detector = Detector(checkpoint, device="cpu")
            export_onnx(detector, files["fp32"])
            if name == LIGHT:
                print(export_onnx(detector, files["int8"], int8=True, data=args.data).rounding)
            models[name] = partial(ours, files), [kind for kind in files if files[kind].exists()]
    peers = [Yolo.trained(path, scratch) for path in args.yolo] + [
        Yolo.untrained(config, int(side), float(ap), len(train.coco.category_ids), scratch)
        for config, side, ap in args.untrained
    ]
    names, calibration = [peer.name for peer in peers], train.at_most(8).paths
    rows = at_equal_input(args.light, scratch / f"{LIGHT}, fp32.onnx", peers, val, args.seconds)
    print_table("Equal input, in fp32", ["Input", "Runtime", LIGHT, *names], rows)
    for peer in peers:
        graphs = {"fp32": peer.graph()}
        graphs["int8"] = peer.quantized(graphs["fp32"], list(map(read_image, calibration)))
        models[peer.name] = partial(theirs, peer, graphs), list(graphs)
    points = measure(models, val, {peer.name: peer.ap for peer in peers}, 2 * args.seconds)
    print_points(points, names, len(val.paths))
    if args.plot:
        plot(points, names, f"{args.data.name}, threads: {torch.get_num_threads()}", args.plot)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.deployment", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that the models were trained on")
    parser.add_argument("light", type=Path, help="a checkpoint of `train --light`")
    parser.add_argument("yolo", type=Path, nargs="*", help="checkpoints of benchmarks.yolo_peer")
    parser.add_argument(
        "--untrained",
        nargs=3,
        action="append",
        default=[],
        metavar=("CONFIG", "SIZE", "AP"),
        help="a peer whose weights are not at hand, such as: yolo11n.yaml 640 54.9",
    )
    parser.add_argument("--accurate", type=Path, help="a checkpoint of a larger model")
    parser.add_argument("--plot", type=Path, help="a PNG file for AP against time")
    parser.add_argument("--threads", type=int, default=1, help="for every runtime")
    parser.add_argument("--images", type=int, default=400, help="how many to score at most")
    parser.add_argument("--seconds", type=float, default=5, help="how long to time each row")
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = str(args.threads)  # The runtimes read it.
    torch.set_num_threads(args.threads)
    cv2.setNumThreads(args.threads)
    print(f"Measured on {hardware()}.\n")
    with tempfile.TemporaryDirectory() as scratch:
        run(args, Path(scratch))


if __name__ == "__main__":
    main()
