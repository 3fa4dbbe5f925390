import json
import re
import shutil

import cv2
import numpy as np
import onnx
import pytest
import torch
from onnxruntime import InferenceSession
from support import ROOT

from mmdet_matrixnets.apis import Detector
from mmdet_matrixnets.cli import main


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    main(["export", str(trained / "best.pth"), str(path)])
    return path


def run_the_manuals_example(folder, monkeypatch):
    monkeypatch.chdir(folder)
    names = {}
    exec(re.search(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.S)[1], names)
    return names


def test_the_manuals_example_finds_what_pytorch_does(exported, trained, scenes, monkeypatch):
    photo = shutil.copy(scenes / "images/val_0001.png", exported.with_name("photo.png"))
    expected = Detector(trained / "best.pth")(photo)
    found = run_the_manuals_example(exported.parent, monkeypatch)
    count = found["count"]
    assert count == len(expected) > 0
    assert found["image"].shape == (64, 64, 3)  # That of the validation images.
    np.testing.assert_allclose(found["boxes"][:count], expected.boxes, atol=0.01)
    np.testing.assert_allclose(found["scores"][:count], expected.scores, atol=1e-4)
    assert [found["meta"]["classes"][i] for i in found["labels"][:count]] == expected.names


def test_a_larger_picture_gives_boxes_in_its_own_pixels(exported, scenes, monkeypatch):
    picture, results = cv2.imread(scenes / "images/val_0001.png"), []
    for zoom in (1, 3):
        cv2.imwrite(exported.with_name("photo.png"), picture.repeat(zoom, 0).repeat(zoom, 1))
        results.append(run_the_manuals_example(exported.parent, monkeypatch)["boxes"] / zoom)
    assert results[0].any()
    np.testing.assert_allclose(*results, atol=0.01)


def test_the_file_is_standard_and_names_no_path(exported):
    model = onnx.load(exported)
    onnx.checker.check_model(model, full_check=True)
    assert [(each.domain, each.version) for each in model.opset_import] == [("", 18)]
    constants = {each.name for each in model.graph.initializer}
    counts = [node.input[1] for node in model.graph.node if node.op_type == "TopK"]
    assert counts
    assert set(counts) <= constants
    assert {each.key: json.loads(each.value) for each in model.metadata_props}["category_ids"] == [
        1,
        2,
        3,
    ]
    assert str(ROOT).encode() not in exported.read_bytes()


def test_an_input_with_nothing_in_it(exported):
    nothing = dict.fromkeys(["size", "original"], np.array([0, 0]))
    boxes, scores, labels, count = InferenceSession(exported).run(
        None, {"image": np.zeros((64, 64, 3), np.uint8), **nothing}
    )
    assert count == 0
    assert boxes.shape == (100, 4)
    assert not boxes.any()
    assert not scores.any()
    assert (labels == -1).all()


def test_refusals_leave_the_files_alone(trained, tmp_path):
    checkpoint = shutil.copy(trained / "best.pth", tmp_path / "best.pth")
    with pytest.raises(SystemExit, match=r"must end in \.onnx"):
        main(["export", str(checkpoint), str(checkpoint)])
    for size in (["0", "64"], ["-64", "-64"], ["100000", "100000"]):
        with pytest.raises(SystemExit, match="the input"):
            main(["export", str(checkpoint), str(tmp_path / "model.onnx"), "--size", *size])
    assert list(tmp_path.iterdir()) == [checkpoint]
    assert torch.load(checkpoint)["state_dict"]
