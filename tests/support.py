"""Small models and batches for the tests."""

import pytest
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.registry import init_default_scope
from mmengine.structures import InstanceData

from mmdet_matrixnets.cli.common import load_config

SMALL = "xcornernet_r18_x19_small"
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
# Shrinks any of the shipped models until a step takes a moment, and downloads nothing.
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


def as_options(options):
    return [f"{key}={value}".replace(" ", "") for key, value in options.items()]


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
    meta = {"img_shape": shape, "ori_shape": shape, "scale_factor": (1.0, 1.0)}
    return DetDataSample(metainfo=meta, gt_instances=instances(boxes, labels))


def random_boxes(count, shape):
    """Boxes inside an image of this (height, width), with sides from 2 pixels to the image's."""
    limit = torch.tensor(shape[::-1], dtype=torch.float32)
    size = 2 * (limit / 2) ** torch.rand(count, 2)
    start = torch.rand(count, 2) * (limit - size)
    return torch.cat([start, start + size], 1)


def map_shapes(layout, shape):
    return [(-(-shape[0] // sy), -(-shape[1] // sx)) for sy, sx in layout.strides]
