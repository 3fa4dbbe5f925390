import copy

import pytest
import torch
from mmdet.registry import MODELS
from mmengine.config import ConfigDict
from support import FAMILIES, sample, tiny
from torch.testing import assert_close

from mmdet_matrixnets.config import load_config
from mmdet_matrixnets.errors import InputError
from mmdet_matrixnets.models import decoding_of

SHAPE = (64, 96)


def detect(model_cfg):
    torch.manual_seed(0)
    model = MODELS.build(copy.deepcopy(model_cfg))
    model.eval()
    with torch.no_grad():
        return model.predict(torch.randn(1, 3, *SHAPE), [sample(SHAPE)])[0].pred_instances


def stock(name):
    cfg = load_config(f"mmdet::{name}.py").model
    cfg.backbone.update(init_cfg=None, depth=18)
    widths = [64, 128, 256, 512]
    cfg.neck.in_channels = widths if isinstance(cfg.neck.in_channels, list) else widths[-1]
    return cfg


@pytest.mark.parametrize("name", FAMILIES)
def test_the_defaults_are_the_shipped_recipes(name):
    shipped = load_config(name.replace("r18_x19_small", "r50_x19")).model
    bare = copy.deepcopy(shipped)
    bare.test_cfg = None
    stated = shipped.test_cfg.get("rcnn", shipped.test_cfg)
    filled = decoding_of(bare)
    assert filled is bare.test_cfg.get("rcnn", bare.test_cfg)
    assert filled.pop("nms").items() <= stated.nms.items()
    assert all(stated.get(key, value) == value for key, value in filled.items())
    assert {"score_thr", "max_per_img"} <= filled.keys()


@pytest.mark.parametrize("name", FAMILIES)
def test_a_change_reaches_the_model(name):
    cfg = load_config(name)
    cfg.merge_from_dict(tiny(name, 2))
    cfg.model.test_cfg.update(size_tolerance=9, center_tolerance=99)
    before = detect(cfg.model)
    decoding_of(cfg.model)
    assert_close(detect(cfg.model).to_dict(), before.to_dict())
    decoding_of(cfg.model)["max_per_img"] = 1
    assert len(before) > len(detect(cfg.model)) == 1


@pytest.mark.parametrize(
    ("name", "suppresses"),
    [
        ("fcos/fcos_r50-caffe_fpn_gn-head_1x_coco", True),
        ("centernet/centernet_r18_8xb16-crop512-140e_coco", False),
    ],
)
def test_defaults_change_nothing_in_a_stock_model(name, suppresses):
    cfg = stock(name)
    cfg.test_cfg.pop("score_thr", None)
    torch.manual_seed(0)
    model = MODELS.build(copy.deepcopy(cfg))
    model.eval()
    item = sample(SHAPE)
    item.set_metainfo({"batch_input_shape": SHAPE, "border": [0, SHAPE[0], 0, SHAPE[1]]})
    with torch.no_grad():
        maps = model.extract_feat(torch.randn(1, 3, *SHAPE))
        (before,) = model.bbox_head.predict(maps, [item])
        model.bbox_head.test_cfg = decoding_of(cfg)
        (after,) = model.bbox_head.predict(maps, [item])
    assert (cfg.test_cfg.nms is not None) == suppresses
    assert len(before) > 0
    assert_close(after.to_dict(), before.to_dict())


def test_stated_values_stay_and_defaults_are_not_shared():
    def lite(**test_cfg):
        return {"bbox_head": {"type": "XCenterHead"}, "test_cfg": test_cfg}

    assert decoding_of(lite(nms=None))["nms"] is None
    decoding_of(lite())["nms"]["merge_exponent"] = 1
    assert decoding_of(lite())["nms"]["merge_exponent"] == 8


def test_a_wrapper_gives_its_detectors():
    cfg = ConfigDict(type="SoftNMSTTAModel", module=load_config("mask_rcnn_r50_fpn").model)
    assert decoding_of(cfg) is cfg.module.test_cfg.rcnn


def test_an_unknown_head_is_named():
    with pytest.raises(InputError, match=r"'NoSuchHead'.*custom_imports"):
        decoding_of({"bbox_head": {"type": "NoSuchHead"}})
