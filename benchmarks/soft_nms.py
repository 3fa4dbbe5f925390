"""Times soft_nms against mmcv and torchvision.

The mmcv rows need mmcv's compiled ops; benchmarks/mmcv_env.sh builds an environment with them.
"""

import ctypes
import importlib.util
import math
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch import Tensor

from benchmarks import timing
from mmdet_matrixnets.ops import batched_soft_nms, soft_nms

GAUSSIAN: dict[str, Any] = {"method": "gaussian", "sigma": 0.5, "min_score": 1e-3}
# Boxes, classes, and boxes per object.
UNCAPPED = [(n, classes, 50) for n in (1_000, 5_000, 20_000, 100_000) for classes in (1, 8, 80)]
UNCAPPED += [(100, 8, 10), (5_000, 8, 1), (5_000, 8, 1_000)]
HARD = [(n, classes, 50) for n in (1_000, 5_000, 20_000) for classes in (1, 80)]
HARD += [(100, 1, 10), (5_000, 1, 1), (5_000, 1, 1_000)]


def clustered(count: int, classes: int, per_object: int, seed: int = 0) -> tuple[Tensor, ...]:
    """Returns boxes, scores and labels like a detector's: jittered copies of some objects."""
    torch.manual_seed(seed)
    objects = math.ceil(count / per_object)
    centres = torch.rand(objects, 2) * torch.tensor([1216, 800])
    sides = 16 * 16 ** torch.rand(objects, 2)
    owner = torch.randint(objects, (count,))
    boxes = torch.cat([centres - sides / 2, centres + sides / 2], 1)[owner]
    boxes += 0.1 * torch.randn(count, 4) * sides[owner].repeat(1, 2)
    # Distinct scores, because mmcv's order among equal ones is arbitrary.
    scores = (torch.randperm(count) + 1) / count
    return boxes + 256, scores, torch.randint(classes, (objects,))[owner]


def mmcv_batched_nms(*inputs: Tensor, **options: object) -> Callable[[], object] | None:
    """Returns a call of mmcv's batched_nms, or None unless mmcv has its own compiled ops."""
    spec = importlib.util.find_spec("mmcv") and importlib.util.find_spec("mmcv._ext")
    if not (spec and spec.has_location):
        return None
    from mmcv.ops import batched_nms

    return partial(batched_nms, *inputs, options)


def soft_rows(cases: list[tuple[int, int, int]], max_num: int | None) -> Iterator[list[object]]:
    for case in cases:
        inputs = clustered(*case)
        calls = {
            "mmcv": mmcv_batched_nms(*inputs, type="soft_nms", **GAUSSIAN),
            "ours": partial(soft_nms, *inputs, max_num=max_num, **GAUSSIAN),
        }
        yield [*case, *timing.versus(*timing.compare(calls, seconds=0.5).values())]


def hard_rows() -> Iterator[list[object]]:
    for case in HARD:
        boxes, scores, labels = clustered(*case)
        # With one class, each library gets its plain NMS, which is the quicker.
        if case[1] == 1:
            vision = partial(torchvision.ops.nms, boxes, scores, 0.5)
        else:
            vision = partial(torchvision.ops.batched_nms, boxes, scores, labels, 0.5)
        agnostic = {"class_agnostic": True, "split_thr": math.inf} if case[1] == 1 else {}
        calls = {
            "mmcv": mmcv_batched_nms(boxes, scores, labels, iou_threshold=0.5, **agnostic),
            "torchvision": vision,
            "ours": partial(
                soft_nms,
                *(boxes, scores, None if case[1] == 1 else labels),
                method="hard",
                iou_threshold=0.5,
                min_score=0,
            ),
        }
        *peers, ours = timing.compare(calls, seconds=0.5).values()
        fastest = min(time for time in peers if time is not None)
        yield [*case, *map(timing.milliseconds, [*peers, ours]), timing.speedup(fastest, ours)]


def gpu_rows(device: torch.device) -> Iterator[list[object]]:
    """The peers copy the batch to the CPU and the result back, as mmcv does for Soft-NMS."""
    for images, count in [(8, 5_000), (1, 5_000), (8, 500), (32, 2_000)]:
        each = [clustered(count, 8, 50, seed) for seed in range(images)]
        batch = [torch.stack(tensors).to(device) for tensors in zip(*each, strict=True)]
        calls: dict[str, Callable[[], object]] = {
            "loop": partial(loop_on_cpu, batch),
            "cpu": partial(ours_on_cpu, batch),
            "ours": partial(batched_soft_nms, *batch, max_num=100, **GAUSSIAN),
        }
        loop, cpu, ours = timing.compare(calls, device).values()
        yield [images, count, timing.milliseconds(cpu), *timing.versus(loop, ours)]


def ours_on_cpu(batch: list[Tensor]) -> list[Tensor]:
    results = batched_soft_nms(*(tensor.cpu() for tensor in batch), max_num=100, **GAUSSIAN)
    return [result.to(batch[0].device) for result in results]


def loop_on_cpu(batch: list[Tensor]) -> list[Tensor]:
    images = zip(*(tensor.cpu() for tensor in batch), strict=True)
    return [textbook_soft_nms(*image)[:100].to(batch[0].device) for image in images]


@cache
def textbook_library() -> ctypes.CDLL:
    source = Path(__file__).parents[1] / "csrc/peer/textbook_soft_nms.cpp"
    with tempfile.TemporaryDirectory() as folder:
        library = f"{folder}/textbook.so"
        subprocess.run(["c++", "-O3", "-shared", "-fPIC", source, "-o", library], check=True)
        return ctypes.CDLL(library)


def textbook_soft_nms(boxes: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
    """mmcv's algorithm for fewer than 10,000 boxes, for machines that lack its compiled ops.

    It shifts the classes apart and runs the scalar loop to the end. Returns (K, 5), still shifted.
    """
    dets = torch.cat([boxes + labels[:, None] * (boxes.max() + 1), scores[:, None]], 1)
    options = map(ctypes.c_float, (GAUSSIAN["sigma"], GAUSSIAN["min_score"]))
    return dets[
        : textbook_library().soft_nms(ctypes.c_void_p(dets.data_ptr()), len(dets), *options)
    ]


def textbook_rows() -> Iterator[list[object]]:
    """Shows that the GPU table's peer is no slower than mmcv."""
    for count in (500, 5_000):
        inputs = clustered(count, 8, 50)
        calls = {
            "mmcv": mmcv_batched_nms(*inputs, type="soft_nms", **GAUSSIAN),
            "loop": partial(textbook_soft_nms, *inputs),
        }
        yield [count, *timing.versus(*timing.compare(calls, seconds=0.5).values())]


def main() -> None:
    device = timing.start(__doc__)
    if device.type == "cuda":
        header = ["Images", "Boxes", "Ours on the CPU", "Textbook loop on the CPU", "Ours"]
        timing.print_table("Soft-NMS, cuda, top 100", [*header, "Speed-up"], gpu_rows(device))
        return
    case = ["Boxes", "Classes", "Boxes per object"]
    header = [*case, "mmcv", "Ours", "Speed-up"]
    capped = [(5_000, classes, 50) for classes in (1, 8, 80)]
    timing.print_table("Gaussian Soft-NMS, cpu, top 100", header, soft_rows(capped, 100))
    timing.print_table("Gaussian Soft-NMS, cpu, no cap", header, soft_rows(UNCAPPED, None))
    header = [*case, "mmcv", "torchvision", "Ours", "Speed-up over the faster"]
    timing.print_table("Hard NMS, cpu, IoU 0.5", header, hard_rows())
    header = ["Boxes", "mmcv", "Textbook loop", "Speed-up"]
    timing.print_table("The peer of the GPU benchmark, cpu", header, textbook_rows())


if __name__ == "__main__":
    main()
