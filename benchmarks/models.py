"""Each model beside its peer: ResNet-50, 80 classes, from an image to its final boxes."""

import copy
from collections.abc import Iterator
from unittest import mock

import torch
from torch import nn

from benchmarks.comparison import workloads
from benchmarks.comparison.costs import peak_memory
from benchmarks.comparison.workloads import (
    Call,
    as_the_authors_compute_it,
    inference,
    training,
    tuned,
)
from benchmarks.timing import compare, milliseconds, print_table, speedup, start
from mmdet_matrixnets.compat.allocator import reuse_freed_memory
from mmdet_matrixnets.compat.precision import has_fast_amp
from mmdet_matrixnets.config import load_config
from mmdet_matrixnets.models.layers import tower
from mmdet_matrixnets.models.speedups import decode_in_fp32

# Ours: a stock peer, or None for the same network computed densely; and the input's size.
PAIRS = {
    "xcornernet_r50_x19": (None, (640, 896)),
    "xcornernet_lite_r50_x19": (None, (640, 896)),
    "xretinanet_r50_x19": ("mmdet::retinanet/retinanet_r50_fpn_1x_coco.py", (800, 1333)),
    "xmask_rcnn_r50_x19": ("mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py", (800, 1333)),
    "xgfl_r50_x19_fast": ("mmdet::gfl/gfl_r50_fpn_1x_coco.py", (800, 1333)),
}
TIMES = ["Peer", "Peer at its best", "Ours", "Speed-up", "Ours, `--amp`", "Speed-up"]


def timed(calls: dict[str, Call | None], device: torch.device) -> list[str]:
    times = compare(calls, device, seconds=3)
    cells = [milliseconds(times["peer"]), milliseconds(times.get("best"))]
    for key in ("ours", "amp"):
        cells += [milliseconds(times.get(key)), speedup(times["peer"], times.get(key), 2)]
    return cells + [milliseconds(times[key]) for key in ("worst", "dense") if key in times]


def without_threshold(model: nn.Module) -> nn.Module:
    """Copy a one-stage model, and let every peak survive."""
    model = copy.deepcopy(model)
    model.bbox_head.test_cfg = {**model.bbox_head.test_cfg, "score_thr": 0}
    return model


def without_windows(call: Call) -> Call:
    """Make a call compute every tower everywhere, by the same kernels."""
    return mock.patch.multiple(tower, _MAX_WINDOWED_SHARE=-1, _MAX_WINDOWED_SHARE_OF_TILED=-1)(call)


def count(model: nn.Module, batch: dict) -> str:
    """Say how many candidates reach the suppression, and how many detections leave it."""
    (result,) = inference(model, batch)()
    if not hasattr(model, "bbox_head"):
        return f"{model.test_cfg.rpn.max_per_img:,} / {len(result.pred_instances)}"
    with torch.no_grad():
        maps = model.extract_feat(model.data_preprocessor(dict(batch))["inputs"])
        return f"{len(model.bbox_head.candidates(maps).scores):,} / {len(result.pred_instances)}"


def inference_rows(device: torch.device, has_amp: bool) -> Iterator[list[str]]:
    for name, (peer_name, shape) in PAIRS.items():
        model, batch = workloads.fitted(load_config(name), device), workloads.scene_batch(*shape)
        peer = (
            workloads.fitted(load_config(peer_name), device)
            if peer_name
            else as_the_authors_compute_it(model)
        )
        best, ours = copy.deepcopy(peer), tuned(model)
        if peer_name:
            decode_in_fp32(best)
        best.memory_format = torch.channels_last
        best.to(memory_format=torch.channels_last)
        calls = {
            "peer": inference(peer, batch),
            "best": inference(best, batch, has_amp),
            "ours": inference(ours, batch),
            "amp": inference(ours, batch, True) if has_amp else None,
        }
        label = f"`{name}`, {shape[0]:,} x {shape[1]:,}"
        if not hasattr(model, "bbox_head"):
            yield [label, count(ours, batch), *timed(calls, device), "", ""]
            continue
        worst = inference(without_threshold(ours), batch)
        calls |= {"worst": worst, "dense": without_windows(worst)}
        yield [label, count(ours, batch), *timed(calls, device)]


def training_rows(device: torch.device, has_amp: bool) -> Iterator[list[str]]:
    for name, shape in [
        ("xcornernet_r50_x19", (1, 640, 896, 7)),
        ("xcornernet_lite_r50_x19", (1, 640, 896, 7)),
        ("xcornernet_r50_x19", (1, 384, 384, 100)),
    ]:
        cfg, batch = load_config(name), workloads.noise_batch(*shape)
        ours = workloads.build(cfg, device)
        calls = {
            "peer": training(as_the_authors_compute_it(ours), cfg, batch),
            "ours": training(ours, cfg, batch),
            "amp": training(ours, cfg, batch, True) if has_amp else None,
        }
        cells = timed(calls, device)
        memory = [peak_memory(ours, calls[key]) / 2**30 for key in ("peer", "ours")]
        label = f"`{name}`, {shape[1]} x {shape[2]}, {shape[3]} boxes"
        yield [label, cells[0], *cells[2:], "{:.2f} / {:.2f} GiB".format(*memory)]


def main() -> None:
    device = start(__doc__)
    reuse_freed_memory()
    has_amp = has_fast_amp(device)
    header = ["Ours", "Candidates / detections", *TIMES, "Worst case", "Without windows"]
    print_table("Inference", header, inference_rows(device, has_amp))
    header = ["Ours", "Dense", *TIMES[2:], "Peak memory, dense / ours"]
    print_table("Training step", header, training_rows(device, has_amp))


if __name__ == "__main__":
    main()
