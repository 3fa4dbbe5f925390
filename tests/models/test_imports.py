"""What using a model loads."""

import ast
import subprocess
import sys

from support import FAMILIES, ROOT, tiny

from mmdet_matrixnets.config import load_config

SCRIPT = """
import ast, sys, torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine import ConfigDict, DefaultScope
import mmdet.models

theirs = set(sys.modules)
import mmdet_matrixnets.models
from mmdet_matrixnets.models.speedups import prepare_for_inference

DefaultScope.get_instance("test", scope_name="mmdet")
for cfg in map(ConfigDict, ast.literal_eval(sys.argv[1])):
    mmdet_matrixnets.models.decoding_of(cfg)
    model = MODELS.build(cfg)
    prepare_for_inference(model)
    sample = DetDataSample(metainfo={"img_shape": (64, 64), "scale_factor": (1, 1)})
    with torch.no_grad():
        model.test_step({"inputs": [torch.zeros(3, 64, 64)], "data_samples": [sample]})
heavy = {"torchvision", "timm", "mmdet.datasets", "torch._dynamo"}
assert not heavy & (set(sys.modules) - theirs), heavy & set(sys.modules)
"""


def test_running_a_one_stage_model_loads_no_heavy_package():
    models = []
    for name in (name for name in FAMILIES if "mask" not in name):
        cfg = load_config(name)
        cfg.merge_from_dict(tiny(name))
        models.append(cfg.model.to_dict())
    subprocess.run([sys.executable, "-c", SCRIPT, repr(models)], check=True, timeout=120)


def test_models_import_only_what_lies_below_them():
    package, used = ROOT / "mmdet_matrixnets", set()
    for path in (package / "models").rglob("*.py"):
        depth = len(path.relative_to(package).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == depth:
                names = [node.module] if node.module else [alias.name for alias in node.names]
                used.update(name.partition(".")[0] for name in names)
    below = {"config", "compat", "ops", "matrix", "caching", "uploads", "errors"}
    assert {"ops"} <= used <= below
