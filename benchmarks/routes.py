"""What each fast route saves: a model's time without it, as a multiple of the time with all.

The plain route has none of them. With --compile, it is also timed with its backbone, neck and
towers under torch.compile, which takes minutes for each row.
"""

import argparse
import math
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
from torch import nn

from benchmarks import timing
from benchmarks.comparison import workloads
from benchmarks.comparison.workloads import Call
from mmdet_matrixnets.compat import matmul
from mmdet_matrixnets.compat.allocator import reuse_freed_memory
from mmdet_matrixnets.compat.precision import has_fast_amp
from mmdet_matrixnets.config import load_config
from mmdet_matrixnets.models.layers import tower, winograd

CONFIGS = ("xaligned_r18_x19", "xcornernet_lite_r50_x19", "xgfl_r50_x19_fast")
# An owner, its attribute, and the value that it takes.
Patch = tuple[Any, str, Any]
SWITCHES: dict[str, Patch] = {
    "windows": (tower, "Windows", lambda *_: SimpleNamespace(counts=[math.inf])),
    "packing": (tower.Tower, "packed", lambda self, maps, grid: self(maps)),
    "Winograd": (winograd, "_MIN_CHANNELS", math.inf),
    "oneDNN's product": (matmul, "_ONEDNN_IS_FASTER", False),
}
CPU_ONLY = ("Winograd", "oneDNN's product")


def routes_on(device: torch.device) -> list[str]:
    return [route for route in SWITCHES if device.type == "cpu" or route not in CPU_ONLY]


def patched(patches: list[Patch], call: Call) -> Call:
    def run() -> object:
        with ExitStack() as stack:
            for patch in patches:
                stack.enter_context(mock.patch.object(*patch))
            return call()

    return run


def without(routes: Iterable[str], call: Call) -> Call:
    """Make a call avoid some of the ``SWITCHES``."""
    return patched([SWITCHES[route] for route in routes], call)


def compiled(model: nn.Module, call: Call) -> Call:
    """Make a call run the parts of its model that have fixed shapes under ``torch.compile``."""
    torch.compiler.reset()
    kinds = type(model.backbone), type(model.neck), tower.Tower
    return patched([(k, "forward", torch.compile(k.forward, dynamic=False)) for k in kinds], call)


def row(model: nn.Module, ours: Call, unfolded: Call | None, args: argparse.Namespace) -> list[str]:
    routes = routes_on(args.device)
    plain = without(SWITCHES, unfolded or ours)
    calls = {"ours": ours} | {route: without([route], ours) for route in routes}
    calls |= {"unfolded": unfolded, "plain": plain}
    compiling = []
    if args.compile:
        calls["compiled"], began = compiled(model, plain), time.perf_counter()
        calls["compiled"]()
        compiling = [f"{time.perf_counter() - began:.0f} s"]
    # A call is slower after one of another route, so each is made twice, and the second counts.
    twice = {f"{name} {turn}": call for name, call in calls.items() for turn in (1, 2)}
    own, *others = list(timing.compare(twice, args.device).values())[1::2]
    ratios = (timing.speedup(other, own, 2) if other else "" for other in others)
    return [timing.milliseconds(own), *ratios, *compiling]


def rows(name: str, args: argparse.Namespace) -> Iterator[list[str]]:
    amp, shape = args.amp and has_fast_amp(args.device), (args.side, args.side)
    images = workloads.images_per_step(args.device)
    scene, noise = workloads.scene_batch(*shape), workloads.noise_batch(images, *shape, 7)
    cfg = load_config(name)
    model = workloads.fitted(cfg, args.device)
    if "inference" in args.tasks:
        calls = (workloads.inference(m, scene, amp) for m in (workloads.tuned(model), model))
        yield [f"`{name}`", "inference", *row(model, *calls, args)]
    if "step" in args.tasks:
        step = workloads.training(model, cfg, noise, amp)
        yield [f"`{name}`", f"step of {images}", *row(model, step, None, args)]


def main() -> None:
    parser = timing.make_parser(__doc__)
    tasks = ("inference", "step")
    parser.add_argument("configs", nargs="*", default=CONFIGS, help="of one-stage models")
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    parser.add_argument("--side", type=int, default=512, help="of the images, in pixels")
    parser.add_argument("--amp", action="store_true", help="use mixed precision")
    parser.add_argument("--compile", action="store_true", help="time torch.compile too")
    args = timing.start_with(parser)
    reuse_freed_memory()
    routes = routes_on(args.device)
    header = ["Model", "Task", "Ours", *(f"Without {r}" for r in [*routes, "folded norms"])]
    header += ["Plain", *["Plain, compiled", "Time to compile"] * args.compile]
    precision = "`--amp`" if args.amp and has_fast_amp(args.device) else "fp32"
    title = f"Fast routes, {args.side} x {args.side}, {precision}"
    timing.print_table(title, header, timing.despite_errors(rows, args.configs, args))


if __name__ == "__main__":
    main()
