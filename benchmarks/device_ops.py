"""Count what a GPU would be asked to do in a forward pass and its loss. No GPU is needed.

An operation is a call that reaches PyTorch's dispatcher and computes something, so views and
allocations are left out. A synchronisation reads a result on the host, has an output whose shape
depends on the data, or uploads a list; each waits for all earlier work. The batch is already on
the device, and an earlier step has filled the caches. NMS and RoIAlign count as one operation
each, whatever serves them. Tensors that would stay on the host cannot be told from the others
here, and count too.
"""

import argparse
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.comparison import workloads
from benchmarks.timing import print_table
from mmdet_matrixnets.config import load_config

FAMILIES = ("xcornernet", "xcornernet_lite", "xretinanet", "xgfl", "xmask_rcnn")
CONFIGS = (
    *(f"{family}_r18_x19_small" for family in FAMILIES),
    "xrtmdet_tiny_x15",
    *(f"xaligned_{trunk}_x19" for trunk in ("r18", "mnv4", "dinov2s")),
)
_FREE = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view"}
_WAITING_TAGS = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
_PACKAGES = ("mmdet_matrixnets", "mmdet", "mmcv", "mmengine", "timm")


@dataclass
class Counts:
    """How many operations and synchronisations each line of source causes."""

    operations: Counter[str] = field(default_factory=Counter)
    syncs: Counter[str] = field(default_factory=Counter)


class _Counting(TorchDispatchMode):
    def __init__(self, counts: Counts) -> None:
        super().__init__()
        self.counts = counts

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = op.overloadpacket.__name__
        if _waits(op, args, kwargs or {}):
            self.counts.syncs[f"{_source_line()} {name}"] += 1
        if not (op.is_view or name in _FREE):
            self.counts.operations[_source_line()] += 1
        return op(*args, **(kwargs or {}))


def _waits(op: Any, args: Any, kwargs: dict) -> bool:
    name = op.overloadpacket.__name__
    if name == "lift_fresh":  # As in torch.tensor, new_tensor, and indexing by a list.
        return args[0].ndim > 0
    if name in _INDEXING:
        has_mask = any(index is not None and index.dtype == torch.bool for index in args[1])
        # PyTorch turns `x[mask] = number` into masked_fill.
        return has_mask and not (name != "index" and len(args[1]) == 1 and args[2].ndim == 0)
    return not _WAITING_TAGS.isdisjoint(op.tags) and kwargs.get("output_size") is None


def _source_line() -> str:
    """Name the innermost line of a model's code that is running."""
    frame: Any = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] not in _PACKAGES:
        frame = frame.f_back
    if frame is None:
        return "elsewhere"
    package = frame.f_globals["__name__"].partition(".")[0]
    return f"{package}/{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


@contextmanager
def counting() -> Iterator[Counts]:
    """Count what the block does."""
    counts = Counts()

    def reading(name: str) -> Callable:
        """These methods of a CPU tensor never reach the dispatcher."""
        method = getattr(Tensor, name)

        def read(tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
            counts.syncs[f"{_source_line()} {name}"] += 1
            return method(tensor, *args, **kwargs)

        return read

    reads = {name: reading(name) for name in ("tolist", "cpu")}
    with mock.patch.multiple(Tensor, **reads), _Counting(counts):
        yield counts


def count_step(model: nn.Module, batch: dict) -> Counts:
    """Count a forward pass and its loss, on the routes that a GPU would take."""
    data = model.train().data_preprocessor(batch, training=True)
    # The package chooses every route by this property.
    with mock.patch.object(Tensor, "is_cpu", False):
        model.loss(data["inputs"], data["data_samples"])
        with counting() as counts:
            model.parse_losses(model.loss(data["inputs"], data["data_samples"]))
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", default=CONFIGS, help="names or files")
    parser.add_argument("--lines", type=int, default=0, help="list the N worst lines of source")
    parser.add_argument("--side", type=int, default=256, help="of the images, in pixels")
    args = parser.parse_args()
    results = {
        name: count_step(
            workloads.build(load_config(name), torch.device("cpu")),
            workloads.noise_batch(4, args.side, args.side, 7),
        )
        for name in args.configs
    }
    rows = (
        [f"`{name}`", f"{counts.operations.total():,}", counts.syncs.total()]
        for name, counts in results.items()
    )
    print_table("Forward and loss, batch of 4", ["Config", "Operations", "Synchronisations"], rows)
    for name, counts in results.items() if args.lines else ():
        for kind, lines in vars(counts).items():
            print_table(f"`{name}`: {kind}", ["Line", "Count"], lines.most_common(args.lines))


if __name__ == "__main__":
    main()
