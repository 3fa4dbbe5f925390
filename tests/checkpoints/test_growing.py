"""A matrix that is grown on one of MMDetection's detectors starts as that detector."""

import copy
import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from mmdet.datasets import CocoDataset
from mmdet.registry import MODELS
from mmdet.structures.bbox import HorizontalBoxes
from mmdet.structures.mask import BitmapMasks
from mmengine.logging import MessageHub
from mmengine.model import revert_sync_batchnorm
from support import edit, random_boxes, sample, write_scenes
from torch.nn.modules.batchnorm import _BatchNorm
from torch.testing import assert_close

from mmdet_matrixnets import Detector, train
from mmdet_matrixnets.checkpoints import stock as stock_module
from mmdet_matrixnets.checkpoints.fine_tuning import fine_tuning_weights
from mmdet_matrixnets.checkpoints.reading import read_checkpoint, trained_classes
from mmdet_matrixnets.checkpoints.zoo import Published, published_models
from mmdet_matrixnets.config import load_config, set_num_classes
from mmdet_matrixnets.datasets.clip_to_view import ClipToView
from mmdet_matrixnets.errors import InputError
from mmdet_matrixnets.export import export_onnx
from mmdet_matrixnets.matrix import MatrixLayout
from mmdet_matrixnets.recipes.growth import fit_layers, grown_model
from mmdet_matrixnets.recipes.options import TrainingOptions
from mmdet_matrixnets.recipes.training import plan_training

SHAPE, CLASSES = (96, 160), ("a", "b", "c")
RESNET = {
    "backbone": {"depth": 18, "base_channels": 8, "init_cfg": None},
    "neck": {"in_channels": [8, 16, 32, 64], "out_channels": 8},
}
WIDTHS = {"in_channels": 8, "feat_channels": 8}
STOCK = {
    "gfl_r50_fpn_1x_coco": RESNET
    | {"bbox_head": WIDTHS | {"norm_cfg": {"type": "GN", "num_groups": 2}}},
    "retinanet_r50-caffe_fpn_1x_coco": RESNET | {"bbox_head": WIDTHS},
    "mask-rcnn_r50_fpn_1x_coco": RESNET
    | {
        "rpn_head": WIDTHS,
        "roi_head": {
            "bbox_roi_extractor": {"out_channels": 8},
            "mask_roi_extractor": {"out_channels": 8},
            "bbox_head": {"in_channels": 8, "fc_out_channels": 16},
            "mask_head": {"in_channels": 8, "conv_out_channels": 8},
        },
        "test_cfg": {"rpn": {"max_per_img": 200}, "rcnn": {"max_per_img": 30}},
    },
    "rtmdet_l_8xb32-300e_coco": {
        "backbone": {"deepen_factor": 0.1, "widen_factor": 1 / 16},
        "neck": {"in_channels": [16, 32, 64], "out_channels": 8, "num_csp_blocks": 1},
        "bbox_head": WIDTHS,
        "test_cfg": {"nms_pre": 200},
    },
}
GFL, RETINA, MASK, RTMDET = STOCK


def build(model_cfg):
    return revert_sync_batchnorm(MODELS.build(copy.deepcopy(model_cfg))).eval()


def save_stock(name, path, changes=None, classes=CLASSES):
    """Save a model whose outputs vary, as MMDetection 3 does with an EMAHook, and return it."""
    cfg = load_config(published_models()[name].config)
    cfg.merge_from_dict({"model": STOCK[name] if changes is None else changes})
    set_num_classes(cfg.model, len(classes))
    model = build(cfg.model)
    for key, weight in model.named_parameters():
        if weight.ndim > 1:
            torch.nn.init.kaiming_normal_(weight, a=3 if "reg." in key else 1)
        else:
            weight.data += 0.1 * torch.randn_like(weight)
    if "rcnn" in name:  # Scores that round to 1 would tie.
        for conv in (model.rpn_head.rpn_cls, model.rpn_head.rpn_reg):
            conv.weight.data /= 30
    if "caffe" in name:  # It does not scale the pixels.
        model.backbone.conv1.weight.data /= 58
    for norm in (module for module in model.modules() if isinstance(module, _BatchNorm)):
        norm.running_mean.normal_(std=0.2)
        norm.running_var.uniform_(0.5, 1)
    hub, weights = MessageHub("stock"), model.state_dict()
    hub.update_scalar("train/loss", 1.0)
    torch.save(
        {
            "meta": {"cfg": cfg.pretty_text, "dataset_meta": {"CLASSES": classes}},
            "state_dict": weights,
            "ema_state_dict": {f"module.{key}": value * 0 for key, value in weights.items()},
            "message_hub": hub.state_dict(),
        },
        path,
    )
    return model


def load_grown(source, classes=CLASSES, layers=19, model_cfg=None):
    checkpoint = read_checkpoint(source)
    if model_cfg is None:
        model_cfg = grown_model(checkpoint, source)
        model_cfg.layout.layers = MatrixLayout(layers).layers
        fit_layers(model_cfg)
    set_num_classes(model_cfg, len(classes))
    model = build(model_cfg)
    model.load_state_dict(fine_tuning_weights(checkpoint, model, model_cfg, classes))
    return model


@torch.no_grad()
def assert_detects_alike(grown, stock):
    pixels = torch.randint(256, (2, 3, *SHAPE), dtype=torch.uint8)
    assert len(grown.layout) > len({min(layer) for layer in grown.layout.layers})
    results = (
        each.test_step({"inputs": list(pixels), "data_samples": [sample(SHAPE), sample(SHAPE)]})
        for each in (grown, stock)
    )
    for a, b in zip(*results, strict=True):
        ours, theirs = (each.pred_instances for each in (a, b))
        assert len(ours) == len(theirs) > 10
        assert theirs.scores.std() > 1e-3
        # Scores that differ only by rounding may change places.
        rows = [torch.cat([x.bboxes, 100 * x.scores[:, None]], 1).double() for x in (theirs, ours)]
        distances, order = torch.cdist(*rows).min(1)
        assert distances.max() < 0.02
        assert ours.labels[order].tolist() == theirs.labels.tolist()
        if "masks" in theirs:
            assert theirs.masks.any()
            assert (ours.masks[order] != theirs.masks).sum() <= 1e-3 * theirs.masks.sum()


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    torch.manual_seed(0)
    paths = {name: tmp_path_factory.mktemp("stock") / "last.pth" for name in STOCK}
    return {name: (path, save_stock(name, path)) for name, path in paths.items()}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root, {"train": 4, "val": 2}, side=64)
    return root


@pytest.mark.parametrize("name", STOCK)
def test_the_first_detections_are_the_stock_models_and_the_new_layers_learn(name, saved):
    path, stock = saved[name]
    grown = load_grown(path)
    assert_detects_alike(grown, stock)

    flat_and_tall = [[4, 10, 150, 30], [70, 2, 90, 94], [10, 50, 70, 62], [120, 30, 130, 90]]
    losses = grown.train().loss(torch.randn(2, 3, *SHAPE), [sample(SHAPE, flat_and_tall)] * 2)
    grown.parse_losses(losses)[0].backward()
    assert all(weight.grad is not None for weight in grown.parameters() if weight.requires_grad)
    assert grown.neck.wide_conv.conv.weight.grad.any()
    assert grown.neck.tall_conv.conv.weight.grad.any()
    shares = [value for key, value in grown.state_dict().items() if key.endswith("fade.share")]
    assert shares == pytest.approx([0.01] * (3 if name == MASK else 1))


def test_once_faded_in_the_new_layers_count_in_full(saved):
    grown = load_grown(saved[GFL][0])
    maps, head = grown.extract_feat(torch.randn(1, 3, *SHAPE)), grown.bbox_head
    before = head.candidates(maps)
    for _ in range(101):
        head.fade.train().advance()
    after, head.fade = head.candidates(maps), None
    assert len(after.scores) > 2 * len(before.scores)
    assert_close(after, head.candidates(maps))


@pytest.mark.parametrize("name", [RETINA, RTMDET])
def test_classes_of_the_same_name_keep_their_scores(name, saved):
    path, stock = saved[name]
    grown, image = load_grown(path, ("c", "d", "e", "a")), torch.randn(1, 3, *SHAPE)
    ours = dict(zip(grown.layout.layers, grown(image)[0], strict=True))
    for level, theirs in enumerate(stock(image)[0], 1):
        kept = ours[level, level].unflatten(1, (-1, 4))[:, :, [3, 0]]
        assert_close(kept, theirs.unflatten(1, (-1, 3))[:, :, [0, 2]], rtol=1e-3, atol=1e-4)


def test_a_file_of_mmdetection_2_grows(saved, tmp_path):
    _, stock = saved[MASK]
    model = load_config(published_models()[MASK].config)
    model.merge_from_dict({"model": STOCK[MASK]})
    model = model.to_dict()["model"] | {"pretrained": "torchvision://resnet50"}
    for key in ("data_preprocessor", "train_cfg", "test_cfg"):
        del model[key]
    for name, size in (("bbox", 7), ("mask", 14)):
        layer = {"type": "RoIAlign", "out_size": size, "sample_num": 0}
        model["roi_head"][f"{name}_roi_extractor"]["roi_layer"] = layer
    text = (
        f"model = {model}\ngpu_ids = range(0, 8)\n"
        "img_norm_cfg = dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], "
        "to_rgb=True)\ntest_pipeline = [dict(type='Normalize', **img_norm_cfg)]\n"
    )
    weights = stock.state_dict()
    weights = {key: value for key, value in weights.items() if "num_batches" not in key}
    weights["ema_neck_fpn_convs_0_conv_bias"] = torch.zeros(8)
    old = {"meta": {"config": text, "CLASSES": CLASSES}, "state_dict": weights}
    torch.save(old, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    grown = load_grown(tmp_path / "old.pth")
    grown.test_cfg.rpn.max_per_img, grown.test_cfg.rcnn.max_per_img = 200, 30
    assert_detects_alike(grown, stock)


def test_the_oldest_spelling_of_cocos_classes_is_read_as_todays():
    names = CocoDataset.METAINFO["classes"]
    assert trained_classes({"meta": {"CLASSES": [n.replace(" ", "_") for n in names]}}) == names
    assert trained_classes({"meta": {"CLASSES": ["traffic_light"]}}) == ("traffic_light",)


def test_a_name_of_the_zoo_fits_the_shipped_config(tmp_path, monkeypatch):
    name = "rtmdet_tiny_8xb32-300e_coco"
    monkeypatch.setattr(torch.hub, "get_dir", lambda: tmp_path)
    monkeypatch.setattr("urllib.request.urlopen", None)
    cached = tmp_path / "checkpoints" / Path(published_models()[name].url).name
    cached.parent.mkdir()
    stock = save_stock(name, cached, {})
    # The zoo's own text is too old to be of use.
    torch.save({"meta": {"CLASSES": CLASSES}, "state_dict": stock.state_dict()}, cached)
    cfg = plan_training(TrainingOptions(config="xrtmdet_tiny_x15", load_from="rtmdet-t")).cfg
    assert_detects_alike(load_grown(name, model_cfg=cfg.model), stock)

    renamed = shutil.copy(cached, tmp_path / "coco.pth")
    assert grown_model(read_checkpoint(renamed), renamed) is None
    url = f"name-{hashlib.sha256(cached.read_bytes()).hexdigest()[:8]}.pth"
    entry = Published(published_models()[name].config, url)
    monkeypatch.setattr(stock_module, "published_models", lambda: {name: entry})
    assert grown_model(read_checkpoint(renamed), renamed).neck.channels == 96


def test_a_named_config_takes_the_anchors_and_the_colours_of_the_checkpoint(saved):
    path, stock = saved[RETINA]
    model = plan_training(TrainingOptions(config="xretinanet_r50_x19", load_from=path)).cfg.model
    with pytest.raises(InputError, match="Name a config of the checkpoint's size"):
        load_grown(
            path, model_cfg=copy.deepcopy(model) | {"backbone": {"type": "ResNet", "depth": 50}}
        )
    model.backbone.update(RESNET["backbone"])
    model.neck.update(channels=8, pyramid=model.neck.pyramid | RESNET["neck"])
    model.bbox_head.update(WIDTHS)
    assert_detects_alike(load_grown(path, model_cfg=model), stock)


def test_what_cannot_grow_is_refused(saved, scenes, tmp_path):
    def plan(source, **options):
        plan_training(TrainingOptions(data=scenes, work_dir=tmp_path, load_from=source, **options))

    path = saved[GFL][0]
    for config in ("xretinanet_r18_x19_small", "xaligned_r18_x19"):
        with pytest.raises(InputError, match="grows into XGFLHead"):
            plan(path, config=config)
    with pytest.raises(InputError, match="--light"):
        plan(path, light=True)
    torch.save(saved[GFL][1].state_dict(), tmp_path / "bare.pth")
    with pytest.raises(InputError, match="Name a config of that family"):
        plan(tmp_path / "bare.pth")
    checkpoint = read_checkpoint(saved[RETINA][0])
    checkpoint["meta"]["cfg"] = checkpoint["meta"]["cfg"].replace("'RetinaHead'", "'FSAFHead'")
    with pytest.raises(InputError, match="which has a FSAFHead"):
        grown_model(checkpoint, saved[RETINA][0])


@pytest.mark.parametrize("name", [MASK, RTMDET])
def test_a_grown_run_resumes_predicts_and_exports(name, saved, scenes, tmp_path):
    data = shutil.copytree(scenes, tmp_path / "data")
    for path in data.rglob("*.json"):
        edit(path, add_triangles)
    changes = {
        "train_cfg.max_iters": 2,
        "default_hooks.checkpoint.interval": 1,
        "model.layout.layers": [(1, 2), (2, 1), *((i, i) for i in range(1, 4 + (name == MASK)))],
    }
    options = {"data": data, "load_from": saved[name][0], "seed": 0, "cfg_options": changes}
    first = train(work_dir=tmp_path / "a", **options)
    second = train(work_dir=tmp_path / "b", resume=tmp_path / "a/iter_1.pth", **options)
    assert_close(*(read_checkpoint(run.best)["state_dict"] for run in (first, second)))
    assert ("coco/segm_mAP" in first.metrics) == (name == MASK)

    detector, image = Detector(first.best, device="cpu"), data / "images/val_0001.png"
    assert (found := len(detector(image, score_thr=0))) > 0
    if name == RTMDET:  # The others export as their families do.
        exported = export_onnx(detector, tmp_path / "model.onnx", (96, 64), [image], score_thr=0)
        assert exported.agreement.matched >= 0.9 * found


def add_triangles(coco):
    for entry in coco["annotations"]:
        x, y, width, height = entry["bbox"]
        entry["segmentation"] = [[x, y, x + width, y, x + width, y + height]]


def test_a_view_is_clipped_and_its_masks_fill_their_boxes():
    boxes = torch.cat([random_boxes(20, (60, 90)) - 1, torch.tensor([[79.8, -9, 99, 40]])])
    boxes = boxes[(boxes[:, 0] < 80) & (boxes[:, 1] < 50)]
    masks = np.ones((len(boxes), 56, 56), np.uint8)
    masks[0, :, 28:] = 0
    boxes[0] = torch.tensor([-10, 5, 40, 70])
    view = {"gt_bboxes": HorizontalBoxes(boxes), "gt_masks": BitmapMasks(masks, 56, 56)}
    clipped = ClipToView()(view | {"img_shape": (50, 80)})
    expected = boxes.clamp(min=0).minimum(torch.tensor([80, 50] * 2))
    assert_close(clipped["gt_bboxes"].tensor, expected)
    expected[0, 2] = 20
    assert_close(clipped["gt_masks"].get_bboxes("hbox").tensor, expected, rtol=0, atol=1)
