"""x-CornerNet beside the same model computed as its authors do: dense, layer by layer, NCHW."""

import copy
from collections.abc import Callable, Iterator
from types import MethodType

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData
from torch import nn

from benchmarks.timing import compare, milliseconds, print_table, speedup, start
from mmdet_matrixnets.config import load_config
from mmdet_matrixnets.engine.amp import cpu_has_bf16

HEADER = ["Work", "Dense, fp32", "Ours, fp32", "Speed-up", "Ours, `--amp`", "Speed-up"]


def as_the_authors_compute_it(model: nn.Module) -> nn.Module:
    """Copy a model, and leave it MMDetection's generic route through every tower and cell."""
    dense = copy.deepcopy(model)
    dense.memory_format = torch.contiguous_format
    dense.bbox_head.loss = MethodType(BaseDenseHead.loss, dense.bbox_head)
    dense.bbox_head.predict = MethodType(BaseDenseHead.predict, dense.bbox_head)
    return dense.to(memory_format=torch.contiguous_format)


def make_batch(batch_size: int, height: int, width: int, boxes_per_image: int) -> dict:
    """Noise images with boxes whose sizes and ratios are log-normal, roughly as in COCO."""
    limit = torch.tensor([width, height])
    samples = []
    for _ in range(batch_size):
        scale, skew = torch.randn(2, boxes_per_image, 1)
        size = (65 * torch.exp(scale + 0.38 * skew * torch.tensor([1, -1]))).minimum(limit)
        corner = torch.rand(boxes_per_image, 2) * (limit - size)
        boxes = torch.cat([corner, corner + size], 1)
        truth = InstanceData(bboxes=boxes, labels=torch.randint(80, (boxes_per_image,)))
        meta = {"img_shape": (height, width), "scale_factor": (1, 1)}
        samples.append(DetDataSample(metainfo=meta, gt_instances=truth))
    images = torch.randint(256, (batch_size, 3, height, width), dtype=torch.uint8)
    return {"inputs": list(images), "data_samples": samples}


def training(model: nn.Module, cfg: Config, batch: dict, amp: bool) -> Callable[[], object]:
    """One whole step: preprocessing, forward, targets, losses, backward and Adam."""
    model = copy.deepcopy(model).train()
    on_gpu = next(model.parameters()).is_cuda
    kind = ("AmpOptimWrapper" if on_gpu else "CpuAmpOptimWrapper") if amp else "OptimWrapper"
    optimizer = build_optim_wrapper(model, {**cfg.optim_wrapper, "type": kind})
    return lambda: model.train_step(dict(batch), optimizer)


def inference(model: nn.Module, cfg: Config, batch: dict, amp: bool) -> Callable[[], object]:
    """From an image to its final boxes. With no threshold, the most corners are regressed."""
    model = copy.deepcopy(model).eval()
    model.bbox_head.test_cfg = {**cfg.model.test_cfg, "score_thr": 0}

    def call() -> object:
        with torch.no_grad(), torch.autocast(next(model.parameters()).device.type, enabled=amp):
            return model.test_step(dict(batch))

    return call


def rows(device: torch.device) -> Iterator[list[str]]:
    cfg = load_config("xcornernet_r50_x19")
    cfg.model.backbone.update(init_cfg=None, zero_init_residual=False)
    init_default_scope("mmdet")
    MMLogger.get_instance("benchmark", log_level="ERROR")
    torch.manual_seed(0)
    ours = MODELS.build(cfg.model)
    ours.init_weights()
    ours.to(device)
    dense = as_the_authors_compute_it(ours)
    has_amp = device.type == "cuda" or cpu_has_bf16()
    for name, work, shape in [
        ("Training step, 2 x 512 x 512, 7 boxes an image", training, (2, 512, 512, 7)),
        ("Training step, 1 x 384 x 384, 100 boxes", training, (1, 384, 384, 100)),
        ("Inference, 640 x 896, `score_thr=0`", inference, (1, 640, 896, 0)),
    ]:
        batch = make_batch(*shape)
        calls = {
            "dense": work(dense, cfg, batch, False),
            "fp32": work(ours, cfg, batch, False),
            "amp": work(ours, cfg, batch, True) if has_amp else None,
        }
        times = compare(calls, device, seconds=3)
        row = [name, milliseconds(times["dense"])]
        for key in ("fp32", "amp"):
            row += [milliseconds(times[key]), speedup(times["dense"], times[key])]
        yield row


if __name__ == "__main__":
    print_table("x-CornerNet, ResNet-50, 19 layers, 80 classes", HEADER, rows(start(__doc__)))
