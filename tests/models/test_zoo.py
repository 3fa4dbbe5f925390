import re
from pathlib import Path

import pytest
import torch
import yaml
from mmdet.registry import MODELS
from mmengine.config import Config
from support import ROOT, random_boxes, sample

from mmdet_matrixnets.config import load_config
from mmdet_matrixnets.export.fixed_sieve import FIXED_SIEVE

CONFIGS = sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("configs/[!_]*/*.py"))


@pytest.mark.parametrize("path", CONFIGS)
def test_a_config_builds_what_its_name_says(path):
    cfg = Config.fromfile(ROOT / path)
    with torch.device("meta"):
        model = MODELS.build(cfg.model)
    if depth := re.search(r"_r(\d+)_", path):
        assert model.backbone.depth == int(depth[1])
        assert f"resnet{depth[1]}." in cfg.model.backbone.init_cfg.checkpoint
    elif size := re.search(r"xrtmdet_([a-z]+)_", path):
        stock = load_config(f"mmdet::rtmdet/rtmdet_{size[1]}_8xb32-300e_coco.py").model
        assert cfg.model.backbone.widen_factor == stock.backbone.widen_factor
        assert cfg.model.neck.channels == stock.neck.out_channels
    else:
        name = {"dinov2s": "vit_small_patch14_dinov2", "dinov2b": "vit_base_patch14_dinov2"}
        name["mnv4"] = "mobilenetv4_conv_small"
        assert cfg.model.backbone.name == name[path.split("_")[1]]
        assert f"/{cfg.model.backbone.name}." in cfg.model.backbone.init_cfg.checkpoint
    if layers := re.search(r"_x(\d+)", path):
        assert len(model.layout) == int(layers[1])
    assert ("MaskEdgeLoss" in str(cfg.model)) == ("_mel" in path)


def test_the_index_and_the_readmes_list_every_config():
    index = yaml.safe_load((ROOT / "model-index.yml").read_text())
    metafiles = [yaml.safe_load((ROOT / path).read_text()) for path in index["Import"]]
    assert sorted(model["Config"] for file in metafiles for model in file["Models"]) == CONFIGS
    for path in map(Path, CONFIGS):
        assert f"({path.name})" in (ROOT / path.parent / "README.md").read_text()


def test_the_small_xretinanet_answers_to_its_longer_name_too():
    head = load_config("xretinanet_r18_x19_gn_small").model.bbox_head
    assert (head.stacked_convs, head.norm_cfg) == (4, {"type": "GN", "num_groups": 32})


EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/extending.md").read_text(), re.DOTALL)


def test_the_examples_of_the_manual_train(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    files = {re.match(r"# (\S+)", text)[1]: text for text in EXAMPLES}
    for name, text in files.items():
        (tmp_path / name).write_text(text.replace('"configs/', f'"{ROOT}/configs/'))
    configs = [name for name, text in files.items() if "_base_ =" in text]
    assert len(configs) == 3
    for name in configs:
        model = MODELS.build(Config.fromfile(tmp_path / name).model)
        images, samples = (
            torch.randn(2, 3, 64, 96),
            [sample((64, 96), random_boxes(3, (64, 96)))] * 2,
        )
        model.parse_losses(model.loss(images, samples))[0].backward()
        assert model.neck.wide_conv.conv.weight.grad.any(), name
        with torch.no_grad():
            assert "bboxes" in model.eval().predict(images, samples)[0].pred_instances
            if name == "foot.py":
                assert_decodes_in_fixed_shapes(model.bbox_head, model.extract_feat(images))


def assert_decodes_in_fixed_shapes(head, maps):
    head.test_cfg.score_thr = float(head.heatmap["foot"](maps)[0].sigmoid().median())
    fixed = head.candidates_by_feat(*head(maps), sieve=FIXED_SIEVE)
    assert len(fixed.scores) == 2 * len(head.layout) * head.decoding["peaks_per_layer"]
    assert 0 < len(fixed.sifted().scores) < len(fixed.scores)
    torch.testing.assert_close(fixed.sifted(), head.candidates_by_feat(*head(maps)))
