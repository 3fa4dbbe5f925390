"""Small models, batches and runs for the tests."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.mask import PolygonMasks
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData

from mmdet_matrixnets import register  # noqa: F401
from mmdet_matrixnets.config import load_config
from mmdet_matrixnets.datasets.generated import write_generated
from mmdet_matrixnets.datasets.scenes import SCENE_CLASSES, draw_scene

ROOT = Path(__file__).parents[1]
FAMILIES = [
    f"{family}_r18_x19_small"
    for family in ("xcornernet", "xcornernet_lite", "xretinanet", "xmask_rcnn", "xgfl")
]
SMALL = FAMILIES[0]
ALIGNED = "xaligned_r18_x19"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]
# Shrinks a one-stage model until a step takes a moment, and downloads nothing.
TINY = {
    "model.backbone.init_cfg": None,
    "model.backbone.depth": 18,
    "model.backbone.base_channels": 8,
    "model.backbone.frozen_stages": -1,
    "model.neck.pyramid.in_channels": [8, 16, 32, 64],
    "model.neck.pyramid.out_channels": 8,
    "model.neck.channels": 8,
    "model.bbox_head.in_channels": 8,
    "model.bbox_head.feat_channels": 8,
}

init_default_scope("mmdet")


def edit(path, change):
    """Change the content of a JSON file in place."""
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


def cut_corners(scenes):
    """Make each outline of a folder of scenes a triangle, which counts as a mask."""

    def cut(content):
        for entry in content["annotations"]:
            entry["segmentation"] = [entry["segmentation"][0][:6]]

    for split in ("train", "val"):
        edit(scenes / f"annotations/{split}.json", cut)


def as_options(options):
    return [f"{key}={value}".replace(" ", "") for key, value in options.items()]


def tiny(name, num_classes=None):
    """Options that shrink any family, and make it detect something before it is trained."""
    if name == ALIGNED:
        options = {key: value for key, value in TINY.items() if "feat_channels" not in key}
        options |= {
            "model.neck.pyramid.in_channels": [16, 32, 64],
            "model.test_cfg.score_thr": 0.0001,
        }
        return options | ({"model.bbox_head.num_classes": num_classes} if num_classes else {})
    if "mask" not in name:
        heads, options = ["bbox_head"], TINY | {"model.test_cfg.score_thr": 0.001}
        if "xgfl" in name or "xretinanet_r18" in name:
            options |= {"model.bbox_head.norm_cfg.num_groups": 2}
    else:
        heads = ["roi_head.bbox_head", "roi_head.mask_head"]
        widths = [f"{head}.in_channels" for head in [*heads, "rpn_head"]]
        widths += ["rpn_head.feat_channels", f"{heads[0]}.fc_out_channels"]
        widths += [f"{heads[1]}.conv_out_channels"]
        options = {key: value for key, value in TINY.items() if "bbox_head" not in key}
        options |= {f"model.{key}": 8 for key in widths}
    classes = {f"model.{head}.num_classes": num_classes for head in heads if num_classes}
    return options | classes


def quick_settings(name):
    """Settings for a tiny model that loads its data in the main process."""
    options = tiny(name) | {"randomness.seed": 0}
    for loader in ("train", "val", "test"):
        options[f"{loader}_dataloader.num_workers"] = 0
        options[f"{loader}_dataloader.persistent_workers"] = False
    return options


def build_model(name=SMALL, options=TINY):
    cfg = load_config(name)
    cfg.merge_from_dict(options)
    model = MODELS.build(cfg.model)
    model.init_weights()
    return model


def instances(boxes, labels=None):
    boxes = torch.as_tensor(boxes, dtype=torch.float32).view(-1, 4)
    labels = torch.zeros(len(boxes)) if labels is None else torch.as_tensor(labels)
    return InstanceData(bboxes=boxes, labels=labels.long())


def sample(shape, boxes=(), labels=None):
    meta = dict.fromkeys(["img_shape", "ori_shape", "pad_shape"], shape) | {"scale_factor": (1, 1)}
    truth = instances(boxes, labels)
    outlines = truth.bboxes[:, [0, 1, 2, 1, 2, 3]].double().numpy()  # Half of each box.
    truth.masks = PolygonMasks([[outline] for outline in outlines], *shape)
    return DetDataSample(metainfo=meta, gt_instances=truth)


def random_boxes(count, shape):
    """Boxes inside an image of this (height, width), with sides from 2 pixels to the image's."""
    limit = torch.tensor(shape[::-1], dtype=torch.float32)
    size = 2 * (limit / 2) ** torch.rand(count, 2)
    start = torch.rand(count, 2) * (limit - size)
    return torch.cat([start, start + size], 1)


def map_shapes(layout, shape):
    return [(-(-shape[0] // sy), -(-shape[1] // sx)) for sy, sx in layout.strides]


def launch(script, *args):
    """Run a script of tools/ on a free port; on the CPU unless there are two GPUs."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        env = os.environ | {"PORT": str(probe.getsockname()[1]), "PYTHON": sys.executable}
    if torch.cuda.device_count() < 2:
        env["CUDA_VISIBLE_DEVICES"] = ""
    subprocess.run([ROOT / "tools" / script, *args], env=env, check=True, timeout=600)


def write_scenes(root, counts, side):
    write_generated(root, counts, list(SCENE_CLASSES), lambda rng: draw_scene(rng, side))
