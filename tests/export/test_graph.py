"""Every kind of model as a graph, against its usual route through MMDetection."""

import numpy as np
import pytest
import torch
from onnxruntime import InferenceSession
from support import FAMILIES, build_model, tiny

from mmdet_matrixnets.apis import Detector
from mmdet_matrixnets.config import load_config
from mmdet_matrixnets.datasets.transforms import CenterOnCanvas
from mmdet_matrixnets.errors import InputError
from mmdet_matrixnets.export import export_onnx
from mmdet_matrixnets.export.graph import DetectionGraph
from mmdet_matrixnets.export.preprocessing import Preprocessing
from mmdet_matrixnets.models.layers import TiledConv2d

STOCK_RETINANET, STOCK_MASK_RCNN = "retinanet_r50_fpn_9anchors", "mask_rcnn_r50_fpn"
AUTHORS = "xcornernet_r50_x19_authors"
PICTURE = np.random.default_rng(0).integers(0, 256, (151, 230, 3), np.uint8)
# Tracing takes time for each convolution, however small.
FEW_LAYERS = {"model.layout.layers": [(1, 1), (1, 2), (2, 1)]}


def options_for(name):
    options = tiny(name, num_classes=3)
    if name == AUTHORS:
        options |= {"model.backbone.depth": 50, "model.neck.pyramid.in_channels": [64, 128, 256]}
    if name in (AUTHORS, FAMILIES[0]):
        return options | {"model.test_cfg.size_tolerance": 2, "model.test_cfg.center_tolerance": 9}
    if name not in (STOCK_RETINANET, STOCK_MASK_RCNN):
        return options
    options = {
        k.replace("pyramid.", ""): v for k, v in options.items() if k != "model.neck.channels"
    }
    poolers = [f"model.roi_head.{part}_roi_extractor.out_channels" for part in ("bbox", "mask")]
    # With fewer channels, ReLUs that are all off give equal scores, which each sorts its own way.
    if name == STOCK_RETINANET:
        options |= {"model.test_cfg.nms.class_agnostic": True, "model.test_cfg.nms.split_thr": 9999}
    wide = {"model.rpn_head.feat_channels": 64}
    return options | (dict.fromkeys(poolers, 8) | wide if "mask" in name else {})


def detector_of(name, folder, options=None, long_side=105):
    """A tiny detector whose random weights give scores that are far apart."""
    options = options_for(name) | (options or {})
    torch.manual_seed(0)
    model = build_model(name, options)
    for key, module in model.named_modules():
        if "head" in key and isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.kaiming_normal_(module.weight, a=1)
    model.extract_feat(torch.randn(2, 3, 64, 64))
    cfg = load_config(name)
    cfg.merge_from_dict(options)
    step = cfg.test_dataloader.dataset.pipeline[1]
    step.update({"long_side": long_side} if "long_side" in step else {"scale": (long_side, 90)})
    meta = {"dataset_meta": {"classes": ("a", "b", "c")}, "cfg": cfg.pretty_text}
    torch.save({"state_dict": model.state_dict(), "meta": meta}, folder / "model.pth")
    return Detector(folder / "model.pth", device="cpu")


def assert_finds(expected, boxes, scores, labels, *masks_and_count):
    count = int(masks_and_count[-1])
    assert count == len(expected) > 3
    np.testing.assert_allclose(scores[:count], expected.scores, atol=1e-4)
    # Scores that are all but equal may come in either order.
    gaps = np.abs(expected.boxes[:, None] - np.asarray(boxes)).max(-1)
    assert (np.where(expected.labels[:, None] == np.asarray(labels), gaps, 9).min(1) < 0.05).all()


@pytest.mark.parametrize("name", [*FAMILIES, AUTHORS, STOCK_RETINANET, STOCK_MASK_RCNN])
def test_fixed_shapes_and_padding_change_no_detection(name, tmp_path):
    detector = detector_of(name, tmp_path)
    steps = detector.network.prepare.steps
    prepare = Preprocessing.of(steps, (201, 140), detector.model.data_preprocessor.pad_size_divisor)
    graph = DetectionGraph(
        detector.model, CenterOnCanvas(steps[1]["long_side"]) if name == AUTHORS else None
    )
    with torch.no_grad():
        outputs = graph(*map(torch.from_numpy, prepare(PICTURE).values()))
    assert_finds(detector(PICTURE), *outputs)


def eager_outputs(detector):
    multiple = detector.model.data_preprocessor.pad_size_divisor
    prepare = Preprocessing.of(detector.network.prepare.steps, (201, 140), multiple)
    with torch.no_grad():
        return DetectionGraph(detector.model)(*map(torch.from_numpy, prepare(PICTURE).values()))


@pytest.mark.parametrize("layers", [19, [(1, 2), (2, 1), (3, 3)]], ids=str)
def test_pairs_of_the_wrong_size_take_no_place_from_a_full_layer(layers, tmp_path):
    options = {"model.test_cfg.pairs_per_layer": 4, "model.layout.layers": layers}
    detector = detector_of(FAMILIES[0], tmp_path, options)
    assert_finds(detector(PICTURE), *eager_outputs(detector))


def test_the_graph_has_plain_convolutions_and_leaves_the_model_its_own(tmp_path):
    detector = detector_of(FAMILIES[1], tmp_path, FEW_LAYERS)
    conv, seen = detector.model.neck.pyramid.fpn_convs[0].conv, []
    conv.register_forward_hook(lambda module, *_: seen.append(type(module)))
    eager_outputs(detector)
    assert seen == [torch.nn.Conv2d]
    assert type(conv) is TiledConv2d


@pytest.mark.parametrize("name", FAMILIES[1:])
def test_onnx_runtime_finds_the_same(name, tmp_path):
    shallow = {} if "mask" in name else {"model.bbox_head.stacked_convs": 1}
    detector = detector_of(name, tmp_path, FEW_LAYERS | shallow)
    prepare, agreement = export_onnx(detector, tmp_path / "model.onnx", (115, 130))
    assert prepare.input_size == [120, 136]
    assert agreement.matched > 3
    outputs = InferenceSession(tmp_path / "model.onnx").run(None, prepare(PICTURE))
    assert_finds(detector(PICTURE), *outputs)
    if "mask" in name:
        assert outputs[3].shape == (100, 28, 28)
        assert agreement.mask < 1e-3


def test_a_graph_that_disagrees_is_not_written(tmp_path, monkeypatch):
    """The model finds nothing above its threshold, so the check has to look below that."""
    options = {"model.layout.layers": [(1, 1)], "model.test_cfg.score_thr": 1}
    detector = detector_of(FAMILIES[2], tmp_path, options | {"model.bbox_head.stacked_convs": 1})
    lay_out = DetectionGraph._lay_out
    monkeypatch.setattr(
        DetectionGraph, "_lay_out", lambda self, x, size: lay_out(self, x // 2, size)
    )
    (tmp_path / "model.onnx").write_text("earlier")
    with pytest.raises(InputError, match="disagrees"):
        export_onnx(detector, tmp_path / "model.onnx", (64, 64))
    assert (tmp_path / "model.onnx").read_text() == "earlier"


@pytest.mark.parametrize("name", ["gfl", "atss"])
def test_a_model_with_another_decoder_is_refused_by_name(name):
    config = f"mmdet::{name}/{name}_r50_fpn_1x_coco.py"
    options = {"model.backbone.init_cfg": None, "model.backbone.base_channels": 4}
    with pytest.raises(InputError, match=f"cannot export {name.upper()}Head"):
        DetectionGraph(build_model(config, options))
