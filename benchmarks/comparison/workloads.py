"""Models, inputs and the calls that are timed."""

import copy
from collections.abc import Callable
from types import MethodType

import numpy as np
import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.layers import ResLayer
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.mask import PolygonMasks
from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmdet_matrixnets import register  # noqa: F401
from mmdet_matrixnets.compat.precision import amp_dtype
from mmdet_matrixnets.config import nested_dicts
from mmdet_matrixnets.datasets.scenes import draw_scene
from mmdet_matrixnets.engine.amp import adapt_wrapper
from mmdet_matrixnets.engine.param_groups import merge_equal_groups
from mmdet_matrixnets.models.speedups import prepare_for_inference

Call = Callable[[], object]
_SCENE, _SCENES_PER_IMAGE, _FITTING_STEPS = 128, 3, 80


def build(cfg: Config, device: torch.device) -> nn.Module:
    """Build a config's model with seeded weights, and download nothing."""
    init_default_scope("mmdet")
    MMLogger.get_current_instance().setLevel("ERROR")
    model_cfg = copy.deepcopy(cfg.model)
    for part in list(nested_dicts(model_cfg.backbone)):
        if part.get("init_cfg"):
            part["init_cfg"] = None
    torch.manual_seed(0)
    model = MODELS.build(model_cfg)
    model.init_weights()
    return model.to(device)


def as_the_authors_compute_it(model: nn.Module) -> nn.Module:
    """Copy a model, and leave it MMDetection's generic route through every tower and cell."""
    dense = copy.deepcopy(model)
    dense.backbone.layer1.__class__ = ResLayer
    dense.memory_format = torch.contiguous_format
    dense.bbox_head.loss = MethodType(BaseDenseHead.loss, dense.bbox_head)
    dense.bbox_head.predict = MethodType(BaseDenseHead.predict, dense.bbox_head)
    return dense.to(memory_format=torch.contiguous_format)


def scene_batch(height: int, width: int) -> dict:
    """One grey image with up to three copies of a generated scene along its diagonal."""
    scene, objects = draw_scene(np.random.default_rng(0), _SCENE)
    image = torch.full((3, height, width), 114, dtype=torch.uint8)
    boxes, labels = [], []
    for at in range(0, min(height, width) - _SCENE + 1, 2 * _SCENE)[:_SCENES_PER_IMAGE]:
        image[:, at : at + _SCENE, at : at + _SCENE] = torch.from_numpy(scene).movedim(-1, 0)
        boxes += [[at + x, at + y, at + x + w, at + y + h] for _, (x, y, w, h) in objects]
        labels += [label for label, _ in objects]
    sample = _sample((height, width), torch.tensor(boxes).float(), torch.tensor(labels))
    return {"inputs": [image], "data_samples": [sample]}


def noise_batch(batch_size: int, height: int, width: int, boxes_per_image: int) -> dict:
    """Noise images with boxes whose sizes and ratios are log-normal, roughly as in COCO."""
    torch.manual_seed(0)
    limit = torch.tensor([width, height])
    samples = []
    for _ in range(batch_size):
        scale, skew = torch.randn(2, boxes_per_image, 1)
        size = (65 * torch.exp(scale + 0.38 * skew * torch.tensor([1, -1]))).minimum(limit)
        corner = torch.rand(boxes_per_image, 2) * (limit - size)
        boxes = torch.cat([corner, corner + size], 1)
        samples.append(_sample((height, width), boxes, torch.randint(80, (boxes_per_image,))))
    images = torch.randint(256, (batch_size, 3, height, width), dtype=torch.uint8)
    return {"inputs": list(images), "data_samples": samples}


def images_per_step(device: torch.device) -> int:
    """A batch size that keeps a device busy."""
    return 1 if device.type == "cpu" else 4


def _sample(shape: tuple[int, int], boxes: Tensor, labels: Tensor) -> DetDataSample:
    outlines = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]].double().numpy()
    masks = PolygonMasks([[outline] for outline in outlines], *shape)
    meta = {"img_shape": shape, "ori_shape": shape, "scale_factor": (1, 1)}
    return DetDataSample(
        metainfo=meta, gt_instances=InstanceData(bboxes=boxes, labels=labels, masks=masks)
    )


def fitted(cfg: Config, device: torch.device) -> nn.Module:
    """Build a model, and train all but its backbone until it finds the objects of the scene.

    Untrained scores would give it nothing to decode, or everything.
    """
    cfg = copy.deepcopy(cfg)
    for part in nested_dicts(cfg.model.get("train_cfg")):
        if part.get("add_gt_as_proposals"):
            part["num"] = 32
    model = build(cfg, device).eval()
    for name, module in model.named_modules():
        if "head." in name and name.endswith(".conv"):
            nn.init.kaiming_normal_(module.weight)  # The usual small weights learn too slowly.
    data = model.data_preprocessor(scene_batch(_SCENE, _SCENE + 64), training=True)
    with torch.no_grad():
        features = model.backbone(data["inputs"].contiguous(memory_format=torch.channels_last))
    model.backbone.forward = lambda _: features
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-4, total_steps=_FITTING_STEPS)
    for _ in range(_FITTING_STEPS):
        model.parse_losses(model.loss(data["inputs"], data["data_samples"]))[0].backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
    del model.backbone.forward
    return model


def tuned(model: nn.Module) -> nn.Module:
    """Copy a model for inference: ours as its commands run it, and a stock one as it is."""
    model = copy.deepcopy(model).eval()
    if hasattr(model, "layout"):
        prepare_for_inference(model)
    return model


def inference(model: nn.Module, batch: dict, amp: bool = False) -> Call:
    """From an image's bytes to its final boxes, and masks."""
    device = next(model.parameters()).device

    def call() -> object:
        with torch.no_grad(), torch.autocast(device.type, amp_dtype(device), enabled=amp):
            return model.test_step(copy.deepcopy(batch))

    return call


def training(model: nn.Module, cfg: Config, batch: dict, amp: bool = False) -> Call:
    """One whole step of a copy: preprocessing, forward, targets, losses, backward, optimiser."""
    model = copy.deepcopy(model).train()
    wrapper = {**cfg.optim_wrapper, "type": "AmpOptimWrapper" if amp else "OptimWrapper"}
    device = next(model.parameters()).device
    optimizer = build_optim_wrapper(model, adapt_wrapper(wrapper, device.type))
    merge_equal_groups(optimizer.optimizer)
    for group in optimizer.optimizer.param_groups:
        group["lr"] = 0.0  # Without a warm-up, the weights would diverge and change the work.
    return lambda: model.train_step(copy.deepcopy(batch), optimizer)
