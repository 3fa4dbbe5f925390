"""Every kind of model as a graph, against its usual route through MMDetection."""

import numpy as np
import onnx
import pytest
import torch
from mmengine.model import revert_sync_batchnorm
from onnxruntime import GraphOptimizationLevel, InferenceSession, SessionOptions
from support import ALIGNED, FAMILIES, build_model, tiny

from mmdet_matrixnets.apis import Detector
from mmdet_matrixnets.config import load_config
from mmdet_matrixnets.errors import InputError
from mmdet_matrixnets.export import export_onnx
from mmdet_matrixnets.export.graph import DetectionGraph
from mmdet_matrixnets.export.stem import with_wide_stem
from mmdet_matrixnets.export.tracing import trace
from mmdet_matrixnets.inference.exported import Description
from mmdet_matrixnets.inference.graph_inputs import Preprocessing, as_batch
from mmdet_matrixnets.models.layers import TiledConv2d

STOCK_RETINANET, STOCK_MASK_RCNN = "retinanet_r50_fpn_9anchors", "mask_rcnn_r50_fpn"
AUTHORS, RTMDET = "xcornernet_r50_x19_authors", "xrtmdet_tiny_x15"
PICTURE = np.random.default_rng(0).integers(0, 256, (151, 230, 3), np.uint8)
# Tracing takes time for each convolution, however small.
FEW_LAYERS = {"model.layout.layers": [(1, 1), (1, 2), (2, 1)]}


def options_for(name):
    if name == RTMDET:
        pyramid = {"in_channels": [16, 32, 64], "out_channels": 8, "num_csp_blocks": 1}
        head = {"in_channels": 8, "feat_channels": 8, "num_classes": 3}
        backbone = {"deepen_factor": 0.1, "widen_factor": 1 / 16, "init_cfg": None}
        parts = {"backbone": backbone, "neck.pyramid": pyramid, "bbox_head": head}
        widths = {f"model.{part}.{k}": v for part in parts for k, v in parts[part].items()}
        return widths | {"model.neck.channels": 8}
    if name.startswith("xaligned") and name != ALIGNED:
        kept = {k: v for k, v in tiny(ALIGNED, num_classes=3).items() if "backbone" not in k}
        return kept | {"model.backbone.init_cfg": None}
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
    model = revert_sync_batchnorm(build_model(name, options))
    for key, module in model.named_modules():
        if "head" in key and isinstance(module, torch.nn.Conv2d | torch.nn.Linear):
            torch.nn.init.kaiming_normal_(module.weight, a=1)
    model.extract_feat(torch.randn(2, 3, 64, 64))
    if name == RTMDET:  # Its features would otherwise die out, and its boxes be inside out.
        with torch.no_grad():
            for norm in (module for module in model.modules() if hasattr(module, "momentum")):
                norm.momentum = 1
            model.bbox_head(model.extract_feat(torch.randn(2, 3, 256, 256)))
        for conv in model.bbox_head.rtm_reg:
            torch.nn.init.constant_(conv.bias, 2)
    cfg = load_config(name)
    cfg.merge_from_dict(options)
    step = cfg.test_dataloader.dataset.pipeline[1]
    step.update({"long_side": long_side} if "long_side" in step else {"scale": (long_side, 90)})
    if name == RTMDET:
        cfg.test_dataloader.dataset.pipeline[2].size = (long_side, 80)
    meta = {"dataset_meta": {"classes": ("a", "b", "c")}, "cfg": cfg.pretty_text}
    torch.save({"state_dict": model.state_dict(), "meta": meta}, folder / "model.pth")
    return Detector(folder / "model.pth", device="cpu")


def assert_finds(expected, boxes, scores, labels, *masks_and_count):
    count = int(masks_and_count[-1])
    assert count == len(expected) > 3
    np.testing.assert_allclose(scores[:count], expected.scores, atol=1e-4)
    # Scores that are all but equal may come in either order.
    gaps = np.abs(expected.boxes[:, None] - np.asarray(boxes)).max(-1)
    gaps = np.where(expected.labels[:, None] == np.asarray(labels), gaps, 9).min(1)
    is_tied_at_the_cap = (count >= 100) & (expected.scores < expected.scores[-1] * 1.001)
    assert ((gaps < 0.05) | is_tied_at_the_cap).all()
    assert is_tied_at_the_cap.mean() < 0.5


def assert_same(expected, found):
    for one, other in zip(expected, found, strict=True):
        assert_finds(one, other.boxes, other.scores, other.labels, len(other))


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from all_nodes(attribute.g)


def assert_keeps_the_rules_of_tensorrt(path, picture=PICTURE):
    """Return how many boxes go into NMS."""
    model = onnx.load(path)
    onnx.checker.check_model(model, full_check=True)
    assert [(each.domain, each.version) for each in model.opset_import] == [("", 18)]
    nodes = list(all_nodes(model.graph))
    assert [node.op_type for node in nodes if "image" in node.input] == ["Cast"]
    counts = {node.input[1] for node in nodes if node.op_type == "TopK"}
    boxes = {node.input[0] for node in nodes if node.op_type == "NonMaxSuppression"}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in counts | boxes)
    graph, options = Description(model), SessionOptions()
    options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    session = InferenceSession(model.SerializeToString(), options)
    feed = as_batch([graph.prepare(picture)], graph.batch)
    values = session.run([*counts, *boxes], feed)
    assert 0 < max(count.item() for count in values[: len(counts)]) <= 3840
    most_boxes = max((each.shape[1] for each in values[len(counts) :]), default=0)
    assert most_boxes <= 5000
    return most_boxes


@pytest.mark.parametrize(
    "name", [*FAMILIES, ALIGNED, RTMDET, AUTHORS, STOCK_RETINANET, STOCK_MASK_RCNN]
)
def test_a_batch_of_fixed_size_changes_no_detection(name, tmp_path):
    options = FEW_LAYERS if name in (*FAMILIES, RTMDET, AUTHORS) else {}
    detector, path = detector_of(name, tmp_path, options), tmp_path / "model.onnx"
    export_onnx(detector, path, (201, 140), batch=2)
    pictures = [PICTURE, PICTURE[::-1, :170], PICTURE[:, 100:]]
    assert_same(detector(pictures), Detector(path)(pictures))
    assert_keeps_the_rules_of_tensorrt(path)


@pytest.mark.parametrize("batch", [None, 2])
def test_a_graph_of_any_size_changes_no_detection(batch, tmp_path):
    detector_of(ALIGNED, tmp_path, {"model.test_cfg.flip": bool(batch)})
    detector, path = Detector(tmp_path / "model.pth", device="cpu", scale=1), tmp_path / "m.onnx"
    export_onnx(detector, path, batch=batch)
    strip = np.random.default_rng(1).integers(0, 256, (45, 1300, 3), np.uint8)
    pictures = [PICTURE, strip, PICTURE[::-1], strip.transpose(1, 0, 2), PICTURE[:20, :31]]
    assert_same(detector(pictures), Detector(path)(pictures))
    assert_keeps_the_rules_of_tensorrt(path)
    with pytest.raises(InputError, match="at most 40 megapixels"):
        Detector(path)(np.zeros((5000, 8001), np.uint8))
    if batch:
        with pytest.raises(InputError, match="smaller --batch"):
            Detector(path)(np.zeros((5000, 4001), np.uint8))


@pytest.mark.parametrize("name", [*FAMILIES[3:], RTMDET])
def test_other_families_take_any_size_too(name, tmp_path):
    options = FEW_LAYERS | ({"model.rpn_head.feat_channels": 64} if "mask" in name else {})
    detector, path = detector_of(name, tmp_path, options), tmp_path / "model.onnx"
    assert export_onnx(detector, path, any_size=True).preprocessing.input_size is None
    pictures = [PICTURE, PICTURE[:, 150:], PICTURE[:80]]
    assert_same(detector(pictures), Detector(path)(pictures))
    assert_keeps_the_rules_of_tensorrt(path)


def test_keypoints_need_one_size(tmp_path):
    with pytest.raises(InputError, match="only one size"):
        export_onnx(detector_of(FAMILIES[1], tmp_path, FEW_LAYERS), tmp_path / "a", any_size=True)


@pytest.mark.parametrize(("side", "activation"), [(3, "ReLU"), (5, "SiLU"), (7, "ReLU")])
def test_a_wide_stem_changes_no_output(side, activation):
    class Stem(torch.nn.Sequential):
        def forward(self, pixels):
            return super().forward(pixels.permute(0, 3, 1, 2))

    stem = Stem(torch.nn.Conv2d(3, 5, side, 2, side // 2), getattr(torch.nn, activation)())
    pixels = torch.randn(2, 11, 20, 3)
    model = with_wide_stem(trace(stem, {"pixels": pixels}, ["map"]))
    assert any(tensor.dims[:2] == [10, 12] for tensor in model.graph.initializer)
    (found,) = InferenceSession(model.SerializeToString()).run(None, {"pixels": pixels.numpy()})
    np.testing.assert_allclose(found, stem(pixels).detach(), atol=1e-5)


def test_a_large_top_k_is_taken_in_parts():
    class Best(torch.nn.Module):
        def forward(self, scores):
            return scores.topk(8000)

    scores = torch.randperm(9000).float()[None]
    scores[scores < 5000] = -torch.inf
    model = trace(Best(), {"scores": scores}, ["values", "indices"])
    assert sum(node.op_type == "TopK" for node in model.graph.node) == 3
    session = InferenceSession(model.SerializeToString())
    values, indices = session.run(None, {"scores": scores.numpy()})
    np.testing.assert_array_equal(values[0], np.sort(scores[0].numpy())[::-1][:8000])
    assert len(set(indices[0])) == 8000


def test_nms_is_given_at_most_5000_boxes(tmp_path):
    options = {"model.test_cfg.nms_pre": 7000, "model.test_cfg.score_thr": 0}
    export_onnx(detector_of(ALIGNED, tmp_path, options, long_side=460), tmp_path / "model.onnx")
    assert assert_keeps_the_rules_of_tensorrt(tmp_path / "model.onnx") == 5000


@pytest.mark.parametrize("size", [None, (1600, 2000)])
def test_a_large_picture_gets_as_many_detections_as_from_the_checkpoint(size, tmp_path):
    options = FEW_LAYERS | {"model.test_cfg.max_per_img": 20, "model.test_cfg.nms_pre": 100}
    detector_of(ALIGNED, tmp_path, options)
    detector, path = Detector(tmp_path / "model.pth", device="cpu", scale=1), tmp_path / "m.onnx"
    export_onnx(detector, path, size)
    pictures = [np.random.default_rng(2).integers(0, 256, (1600, 2000, 3), np.uint8), PICTURE]
    found = Detector(path)(pictures)
    assert list(map(len, found)) == [30, 20]
    assert_same(detector(pictures), found)


def test_the_cap_holds_when_the_traced_scene_has_few_candidates(tmp_path):
    options = FEW_LAYERS | {"model.test_cfg.max_per_img": 1500}
    detector = detector_of(ALIGNED, tmp_path, options, long_side=460)
    export_onnx(detector, tmp_path / "model.onnx")
    session = InferenceSession(tmp_path / "model.onnx")
    for side in (32, 460):
        feed = {"image": np.resize(PICTURE, (side, side, 3)), "original": np.array([side, side])}
        assert len(session.run(None, feed)[0]) == 1500


def test_masks_on_a_transformer_at_any_size(tmp_path):
    backbone = {"name": "test_vit", "init_cfg": None, "blocks": [1], "window": 64}
    backbone |= {"spread_channels": 4, "detail.name": "test_resnet", "detail.init_cfg": None}
    head = {"num_convs": 1, "in_channels": 8, "conv_out_channels": 8, "num_classes": 3}
    options = FEW_LAYERS | {f"model.backbone.{key}": value for key, value in backbone.items()}
    options |= {
        "model.type": "MatrixMaskDetector",
        "model.mask_head": {"type": "FCNMaskHead", **head},
    }
    options |= {"model.neck.pyramid.in_channels": [52, 64, 64]}
    detector_of("xaligned_dinov2s_x19", tmp_path, options)
    detector, path = Detector(tmp_path / "model.pth", device="cpu", scale=1), tmp_path / "m.onnx"
    export_onnx(detector, path)
    for picture in (PICTURE, PICTURE[:50]):
        threshold = float(detector(picture).scores[4:6].mean())
        expected, found = (each(picture, threshold) for each in (detector, Detector(path)))
        assert_same([expected], [found])
        assert expected.masks.any()
        assert (expected.masks != found.masks).sum() <= 0.01 * expected.masks.sum()
    assert len(Detector(path)(PICTURE, 1.0)) == 0


def eager_outputs(detector):
    multiple = detector.model.data_preprocessor.pad_size_divisor
    feed = Preprocessing.of(detector.network.prepare.steps).fixed((201, 140), multiple)(PICTURE)
    with torch.no_grad():
        inputs = {name: torch.from_numpy(value) for name, value in feed.items()}
        return DetectionGraph(detector.model)(torch.zeros(()), **inputs)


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


def test_masks_in_plain_onnx_runtime(tmp_path):
    detector = detector_of(FAMILIES[3], tmp_path, FEW_LAYERS)
    prepare, agreement, _ = export_onnx(detector, tmp_path / "model.onnx", (115, 130))
    assert prepare.input_size == [120, 136]
    assert agreement.matched > 3
    outputs = InferenceSession(tmp_path / "model.onnx").run(None, prepare(PICTURE))
    assert_finds(detector(PICTURE), *outputs)
    assert outputs[3].shape == (100, 28, 28)
    assert agreement.mask < 1e-3


def test_a_graph_that_disagrees_is_not_written(tmp_path, monkeypatch):
    """The model finds nothing above its threshold, so the check has to look below that."""
    options = {"model.layout.layers": [(1, 1)], "model.test_cfg.score_thr": 1}
    detector = detector_of(FAMILIES[2], tmp_path, options | {"model.bbox_head.stacked_convs": 1})
    export_onnx(detector, tmp_path / "model.onnx", (64, 64))
    earlier = (tmp_path / "model.onnx").read_bytes()
    lay_out = DetectionGraph._lay_out
    monkeypatch.setattr(
        DetectionGraph, "_lay_out", lambda self, x, size: lay_out(self, x / 2, size)
    )
    with pytest.raises(InputError, match="disagrees"):
        export_onnx(detector, tmp_path / "model.onnx", (64, 64))
    assert (tmp_path / "model.onnx").read_bytes() == earlier


@pytest.mark.parametrize("name", ["gfl", "atss"])
def test_a_model_with_another_decoder_is_refused_by_name(name):
    config = f"mmdet::{name}/{name}_r50_fpn_1x_coco.py"
    options = {"model.backbone.init_cfg": None, "model.backbone.base_channels": 4}
    with pytest.raises(InputError, match=f"cannot export {name.upper()}Head"):
        DetectionGraph(build_model(config, options))
