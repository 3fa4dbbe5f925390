"""mmcv's ops and MMDetection's own models, on the stand-in for mmcv._ext."""

import subprocess
import sys

import ops_reference as reference
import pytest
import torch
import torchvision
from ops_cases import assert_near, detections, each_device, move, regions, with_gradients

mmcv_ops = pytest.importorskip("mmcv.ops")
if sys.modules["mmcv._ext"].__spec__.has_location:
    pytest.skip("this mmcv has its own ops", allow_module_level=True)


def python(code, cwd):
    return subprocess.check_output([sys.executable, "-c", code], cwd=cwd, text=True).split()


def test_starting_python_imports_nothing(tmp_path):
    code = "import sys; print(*{name.split('.')[0] for name in sys.modules})"
    loaded = set(python(code, tmp_path))
    assert "_mmdet_matrixnets_finder" in loaded
    assert not loaded & {"torch", "mmcv", "mmdet_matrixnets"}


def test_mmcv_works_without_importing_this_package(tmp_path):
    code = "import torch, mmcv.ops as o; print(len(o.nms(torch.eye(4), torch.ones(4), 0.5)[1]))"
    assert python(code, tmp_path)[-1] == "4"


def test_an_mmcv_with_its_own_ops_wins(tmp_path):
    (tmp_path / "mmcv").mkdir()
    (tmp_path / "mmcv/__init__.py").touch()
    (tmp_path / "mmcv/_ext.py").write_text("nms = 'own'")
    assert python("import mmcv._ext; print(mmcv._ext.nms)", tmp_path) == ["own"]


def test_other_ops_name_the_remedy():
    with pytest.raises(NotImplementedError, match=r"box_iou_rotated.*pip install"):
        mmcv_ops.box_iou_rotated(torch.ones(1, 5), torch.ones(1, 5))
    with pytest.raises(NotImplementedError, match=r"pool_mode='max'.*pip install"):
        mmcv_ops.RoIAlign(2, pool_mode="max")(torch.ones(1, 1, 4, 4), torch.zeros(1, 5))


@each_device
@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("method", ["hard", "naive", "linear", "gaussian"])
def test_nms(device, method, offset):
    boxes, scores, _, _ = detections(200, dtype=torch.float32)
    inputs = move([boxes, scores], device)
    if method == "hard":
        result = mmcv_ops.nms(*inputs, 0.3, offset)
    else:
        result = mmcv_ops.soft_nms(*inputs, method=method, offset=offset)
    floor = 0 if method == "hard" else 1e-3
    expected = reference.soft_nms(boxes, scores, method=method, offset=offset, min_score=floor)
    assert_near(result, expected)


@each_device
@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_roi_align(device, aligned, dtype):
    features, rois, _ = move(regions(30, dtype=dtype), device)
    options = {
        "output_size": (3, 2),
        "spatial_scale": 0.25,
        "sampling_ratio": 0,
        "aligned": aligned,
    }
    ours, peer = mmcv_ops.RoIAlign(**options), torchvision.ops.RoIAlign(**options)
    assert_near(
        with_gradients(lambda maps: ours(*maps, rois), features[:1]),
        with_gradients(lambda maps: peer(*maps, rois), [features[0].float()]),
    )


@each_device
@pytest.mark.parametrize(("gamma", "alpha"), [(2.0, 0.25), (0.0, 0.5), (1.5, 0.9)])
@pytest.mark.parametrize("weighted", [False, True])
def test_focal_loss(device, gamma, alpha, weighted):
    """Class 4 is the background."""
    logits = torch.linspace(-30, 30, 40, dtype=torch.float64, device=device).view(4, 10).T
    target = torch.arange(10, device=device) % 5
    weight = logits.new_tensor([2, 3, 4, 5, 1] if weighted else [1] * 5)
    one_hot = torch.nn.functional.one_hot(target)[:, :4].double()

    def ours(inputs):
        classes = weight[:4] if weighted else None
        return mmcv_ops.sigmoid_focal_loss(*inputs, target, gamma, alpha, classes, "none")

    def peer(inputs):
        loss = torchvision.ops.sigmoid_focal_loss(*inputs, one_hot, alpha, gamma)
        return loss * weight[target, None]

    assert_near(with_gradients(ours, [logits]), with_gradients(peer, [logits]))


@each_device
@pytest.mark.parametrize(
    "name", ["retinanet/retinanet", "faster_rcnn/faster-rcnn", "mask_rcnn/mask-rcnn"]
)
def test_stock_models_train_and_predict(device, name):
    pytest.importorskip("mmdet")
    from mmdet.registry import MODELS
    from mmdet.testing import demo_mm_inputs
    from mmengine import DefaultScope
    from mmengine.hub import get_config

    config = get_config(f"mmdet::{name}_r50_fpn_1x_coco.py").model
    config.backbone.update(depth=18, init_cfg=None)
    config.neck.in_channels = [64, 128, 256, 512]
    two_stage = "roi_head" in config
    if two_stage:
        config.train_cfg.rcnn.sampler.num, config.test_cfg.rpn.max_per_img = 16, 16
    (config.test_cfg.rcnn if two_stage else config.test_cfg).update(score_thr=0, max_per_img=5)
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope("mmdet"):
        model = MODELS.build(config).to(device)
    batch = demo_mm_inputs(1, [(3, 96, 128)], num_items=[3], with_mask=True)

    losses = model(**model.data_preprocessor(batch, True), mode="loss")
    # In the two-stage models, this loss reaches the neck only through RoIAlign.
    model.parse_losses({"loss": losses["loss_cls"]})[0].backward()
    grad = model.neck.lateral_convs[0].conv.weight.grad
    assert grad.isfinite().all()
    assert grad.abs().sum() > 0

    with torch.no_grad():
        found = model.eval().test_step(batch)[0].pred_instances
    assert found.bboxes.shape == (5, 4)
    assert (found.scores.diff() <= 0).all()
    assert ("masks" in found) == name.startswith("mask")
