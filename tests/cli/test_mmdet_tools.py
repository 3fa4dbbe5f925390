"""MMDetection's own entry points, each in a new process that imports nothing of ours first."""

import subprocess
import sys
from importlib.resources import files

import pytest
from support import SMALL

TOOLS = files("mmdet") / ".mim" / "tools"


def python(*args, cwd):
    result = subprocess.run(
        [sys.executable, *map(str, args)], cwd=cwd, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result.stdout


@pytest.fixture
def config(trained):
    """The config that a run saves, with its data and classes."""
    return trained / f"{SMALL}.py"


def test_train(config, tmp_path):
    short = ["--cfg-options", "train_cfg.max_epochs=1"]
    python(TOOLS / "train.py", config, "--work-dir=run", "--amp", *short, cwd=tmp_path)
    assert (tmp_path / "run/best.pth").exists()


def test_test(config, trained, tmp_path):
    output = python(TOOLS / "test.py", config, trained / "best.pth", "--work-dir=run", cwd=tmp_path)
    assert "coco/bbox_mAP_3.5+" in output


def test_get_flops(config, tmp_path):
    output = python(TOOLS / "analysis_tools/get_flops.py", config, "--num-images=1", cwd=tmp_path)
    assert "Flops: " in output


def test_browse_dataset(config, tmp_path):
    script = TOOLS / "analysis_tools/browse_dataset.py"
    python(script, config, "--output-dir=shown", "--not-show", cwd=tmp_path)
    assert len(list((tmp_path / "shown").iterdir())) == 8


def test_the_inference_apis_agree(config, trained, scenes, tmp_path):
    script = """
import sys
from mmdet.apis import DetInferencer, inference_detector, init_detector
config, weights, image = sys.argv[1:]
first = DetInferencer(weights=weights, device="cpu")(image)["predictions"][0]
second = inference_detector(init_detector(config, weights, device="cpu"), image).pred_instances
print(len(second) > 0 and first["bboxes"] == second.bboxes.tolist())
"""
    image = scenes / "images/val_0001.png"
    assert python("-c", script, config, trained / "best.pth", image, cwd=tmp_path).endswith(
        "True\n"
    )
