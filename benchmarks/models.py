"""Each model beside its peer at equal precision, with 80 classes."""

import copy
from collections.abc import Iterator
from functools import partial

import torch
from mmengine.config import Config
from torch import nn

from benchmarks import routes, timing
from benchmarks.comparison import workloads
from benchmarks.comparison.costs import peak_memory
from benchmarks.comparison.workloads import (
    Call,
    as_the_authors_compute_it,
    inference,
    training,
    tuned,
)
from benchmarks.timing import milliseconds, print_table, speedup, versus
from mmdet_matrixnets.compat.allocator import reuse_freed_memory
from mmdet_matrixnets.compat.guards import guard_model
from mmdet_matrixnets.compat.precision import has_fast_amp
from mmdet_matrixnets.config import load_config
from mmdet_matrixnets.models.speedups import decode_in_fp32, prepare_for_inference

GFL = "mmdet::gfl/gfl_r50_fpn_1x_coco.py"
# Ours: a stock peer, or None for the same network computed densely; and the input's size.
PAIRS = {
    "xcornernet_r50_x19": (None, (640, 896)),
    "xcornernet_lite_r50_x19": (None, (640, 896)),
    "xretinanet_r50_x19": ("mmdet::retinanet/retinanet_r50_fpn_1x_coco.py", (800, 1333)),
    "xmask_rcnn_r50_x19": ("mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py", (800, 1333)),
    "xgfl_r50_x19_fast": (GFL, (800, 1333)),
}
TIMES = ["Peer, fp32", "Ours, fp32", "Speed-up", "Peer, `--amp`", "Ours, `--amp`", "Speed-up"]
Calls = dict[str, Call | None]


def in_channels_last(peer: nn.Module) -> nn.Module:
    """Copy a peer into the faster memory format, and make it safe under mixed precision."""
    peer = copy.deepcopy(peer)
    if not hasattr(peer, "layout"):
        decode_in_fp32(peer)
        guard_model(peer)
    peer.memory_format = torch.channels_last
    return peer.to(memory_format=torch.channels_last)


def at_each_precision(peer: partial, ours: partial, device: torch.device) -> Calls:
    """Complete two workloads, whose first argument is the model, once for each of ``TIMES``."""
    calls: Calls = {"peer": peer(), "ours": ours(), "peer amp": None, "ours amp": None}
    if has_fast_amp(device):
        calls["peer amp"] = peer.func(in_channels_last(peer.args[0]), *peer.args[1:], amp=True)
        calls["ours amp"] = ours(amp=True)
    return calls


def timed(calls: Calls, device: torch.device) -> list[str]:
    times = list(timing.compare(calls, device).values())
    return [*versus(*times[:2], 2), *versus(*times[2:4], 2), *map(milliseconds, times[4:])]


def without_threshold(model: nn.Module) -> nn.Module:
    """Copy a one-stage model, and let every peak survive."""
    model = copy.deepcopy(model)
    model.bbox_head.test_cfg = {**model.bbox_head.test_cfg, "score_thr": 0}
    return model


def count(model: nn.Module, batch: dict) -> str:
    """Say how many candidates reach the suppression, and how many detections leave it."""
    (result,) = inference(model, batch)()
    if not hasattr(model, "bbox_head"):
        return f"{model.test_cfg.rpn.max_per_img:,} / {len(result.pred_instances)}"
    with torch.no_grad():
        maps = model.extract_feat(model.data_preprocessor(dict(batch))["inputs"])
        return f"{len(model.bbox_head.candidates(maps).scores):,} / {len(result.pred_instances)}"


def inference_rows(name: str, device: torch.device) -> Iterator[list[str]]:
    peer_name, shape = PAIRS[name]
    model, batch = workloads.fitted(load_config(name), device), workloads.scene_batch(*shape)
    peer = (
        workloads.fitted(load_config(peer_name), device)
        if peer_name
        else as_the_authors_compute_it(model)
    )
    ours = tuned(model)
    calls = at_each_precision(*(partial(inference, m, batch) for m in (peer, ours)), device)
    cells = [f"`{name}`, {shape[0]:,} x {shape[1]:,}", count(ours, batch)]
    if not hasattr(model, "bbox_head"):
        yield [*cells, *timed(calls, device), "", ""]
        return
    worst = inference(without_threshold(ours), batch)
    calls |= {"worst": worst, "dense": routes.without(["windows"], worst)}
    yield [*cells, *timed(calls, device)]


def training_rows(name: str, device: torch.device) -> Iterator[list[str]]:
    images = workloads.images_per_step(device)
    crowded = [(384, 384, 100)] if name == "xcornernet_r50_x19" else []
    for shape in [(640, 896, 7), *crowded]:
        peer_name, batch = PAIRS[name][0], workloads.noise_batch(images, *shape)
        cfg, peer_cfg = load_config(name), load_config(peer_name or name)
        ours = workloads.build(cfg, device)
        peer = workloads.build(peer_cfg, device) if peer_name else as_the_authors_compute_it(ours)
        calls = at_each_precision(
            partial(training, peer, peer_cfg, batch), partial(training, ours, cfg, batch), device
        )
        cells = timed(calls, device)
        memory = [peak_memory(m, calls[k]) / 2**30 for m, k in ((peer, "peer"), (ours, "ours"))]
        label = f"`{name}`, {images} x {shape[0]} x {shape[1]}, {shape[2]} boxes"
        yield [label, *cells, "{:.2f} / {:.2f} GiB".format(*memory)]


def gfl_as_wide_as(cfg: Config) -> Config:
    """Stock GFL, with an x-Aligned config's backbone and the width of its neck and head."""
    gfl, width = load_config(GFL), cfg.model.neck.channels
    gfl.model.backbone = cfg.model.backbone
    in_channels = cfg.model.neck.pyramid.in_channels
    gfl.model.neck.update(in_channels=in_channels, out_channels=width, start_level=0)
    gfl.model.bbox_head.update(in_channels=width, feat_channels=width)
    return gfl


def aligned_rows(name: str, device: torch.device) -> Iterator[list[str]]:
    """Both are channels-last, infer with folded norms, and step with their own optimisers."""
    images = 4 * workloads.images_per_step(device)
    scene, noise = workloads.scene_batch(512, 512), workloads.noise_batch(images, 512, 512, 7)
    cfgs = gfl_as_wide_as(load_config(name)), load_config(name)
    gfl, ours = (workloads.fitted(cfg, device) for cfg in cfgs)
    gfl = in_channels_last(gfl)
    folded = tuned(gfl), tuned(ours)
    prepare_for_inference(folded[0])
    tasks = {
        "inference": [partial(inference, model, scene) for model in folded],
        f"step of {images}": [
            partial(training, model, cfg, noise)
            for model, cfg in zip((gfl, ours), cfgs, strict=True)
        ],
    }
    for task, pair in tasks.items():
        times = list(timing.compare(at_each_precision(*pair, device), device).values())
        cells = [f"`{name}`", task]
        for peer, own in (times[:2], times[2:]):
            cells += [milliseconds(peer), milliseconds(own), speedup(own, peer, 2)]
        yield cells


TABLES = {
    "inference": (
        "Inference, from an image to its final boxes",
        ["Ours", "Candidates / detections", *TIMES, "Worst case", "Without windows"],
        inference_rows,
        PAIRS,
    ),
    "training": (
        "Training step",
        ["Ours", *TIMES, "Peak memory, peer / ours"],
        training_rows,
        PAIRS,
    ),
    "aligned": (
        "x-Aligned against GFL of equal width, 512 x 512",
        ["Ours", "Task", *(title.replace("Speed-up", "Ours / peer") for title in TIMES)],
        aligned_rows,
        ("xaligned_r18_x19", "xaligned_mnv4_x19"),
    ),
}


def main() -> None:
    parser = timing.make_parser(__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--only", nargs="+", metavar="CONFIG", help="leave out the other models")
    args = timing.start_with(parser)
    reuse_freed_memory()
    for title, header, rows, names in map(TABLES.get, args.tables):
        chosen = [name for name in names if name in (args.only or names)]
        print_table(title, header, timing.despite_errors(rows, chosen, args.device))


if __name__ == "__main__":
    main()
