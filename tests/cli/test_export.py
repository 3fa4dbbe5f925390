import json
import re
import shutil
import subprocess
import sys

import cv2
import numpy as np
import onnx
import pytest
import torch
from onnxruntime import InferenceSession
from support import ROOT

from mmdet_matrixnets.apis import Detector, evaluate
from mmdet_matrixnets.cli import main
from mmdet_matrixnets.compat.telemetry import import_openvino
from mmdet_matrixnets.errors import InputError
from mmdet_matrixnets.export import quantization
from mmdet_matrixnets.export.samples import training_and_validation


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
    for words, message in {
        "--batch=0": "from 1 to",
        "--int8": "pass --data",
        "--data=.": "only with",
    }.items():
        with pytest.raises(SystemExit, match=message):
            main(["export", str(checkpoint), str(tmp_path / "model.onnx"), words])
    assert list(tmp_path.iterdir()) == [checkpoint]
    assert torch.load(checkpoint)["state_dict"]


@pytest.mark.parametrize("runtime", ["onnxruntime", "openvino"])
def test_a_detector_takes_the_file_at_any_threshold(runtime, exported, detector, scenes):
    if runtime == "openvino":
        try:
            import_openvino()
        except InputError:
            pytest.skip("OpenVINO is not installed")
    from_file, image = Detector(exported, runtime=runtime), scenes / "images/val_0001.png"
    assert from_file.score_thr == detector.score_thr > 0
    for score_thr in (None, 0.02):
        expected, found = detector(image, score_thr), from_file(image, score_thr)
        assert found.names == expected.names
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.01)
    assert len(found) > len(from_file(image))


def test_predicting_from_the_file_imports_neither_pytorch_nor_mmdetection(
    exported, scenes, tmp_path
):
    script = (
        "import sys; from mmdet_matrixnets.cli import main; main(sys.argv[1:]); "
        "assert not {'torch', 'mmdet', 'mmcv', 'mmengine', 'onnx'} & set(sys.modules); "
        "from mmdet_matrixnets.compat.onnx_proto import ModelProto; import onnx; "
        "assert ModelProto is onnx.ModelProto"
    )
    words = ["predict", exported, scenes / "images/val_0001.png", "--out", tmp_path, "--format=voc"]
    subprocess.run([sys.executable, "-c", script, *words], check=True)
    assert json.loads((tmp_path / "predictions.json").read_text())["annotations"]


def test_the_file_scores_what_the_checkpoint_does(exported, trained, scenes, tmp_path):
    expected = evaluate(trained / "best.pth", data=scenes, work_dir=tmp_path / "checkpoint")
    found = evaluate(exported, data=scenes, work_dir=tmp_path / "file")
    assert found["coco/bbox_mAP"] == pytest.approx(expected["coco/bbox_mAP"], abs=1e-3)
    assert found["coco/bbox_mAP"] > 0
    assert (tmp_path / "file/report.html").exists()


def test_a_file_in_a_run_has_a_folder_for_each_split(exported, trained, scenes, tmp_path):
    shutil.copy(trained / "history.json", tmp_path)
    evaluate(shutil.copy(exported, tmp_path), data=scenes, split="val")
    assert (tmp_path / "test_val/report.html").exists()
    assert not (tmp_path / "test").exists()


def test_what_a_file_cannot_do_is_refused(exported, trained, scenes, tmp_path):
    image, other = scenes / "images/val_0001.png", tmp_path / "other.onnx"
    other.write_bytes(exported.read_bytes()[:999])
    attempts = {
        "damaged": lambda: Detector(other),
        "cannot read": lambda: Detector(tmp_path / "missing.onnx"),
        "IoU is fixed": lambda: Detector(exported)(image, iou=0.5),
        "runs on the CPU": lambda: Detector(exported, device="cuda"),
        "needs an exported": lambda: Detector(trained / "best.pth", runtime="openvino"),
        "pass --data": lambda: evaluate(exported),
    }
    for message, attempt in attempts.items():
        with pytest.raises(InputError, match=message):
            attempt()


def test_int8_prints_the_ap_that_its_file_has(trained, scenes, tmp_path, capsys, monkeypatch):
    # On three small images, one box that moves a little is worth more than a point.
    monkeypatch.setattr(quantization, "MAX_LOSS", 10)
    path = tmp_path / "int8.onnx"
    main(["export", str(trained / "best.pth"), str(path), "--int8"])
    figures = re.search(r"([\d.]+) in fp32, ([\d.]+) in int8", capsys.readouterr().out)
    before, after = map(float, figures.groups())
    scored = evaluate(path, data=scenes, work_dir=tmp_path / "test")["coco/bbox_mAP"]
    assert after == pytest.approx(100 * scored, abs=0.1)
    assert after > before / 2 > 0
    weights = [each for each in onnx.load(path).graph.initializer if len(each.dims) == 4]
    assert sum(each.data_type == onnx.TensorProto.INT8 for each in weights) > 20


def test_a_graph_that_loses_too_much_in_int8_is_refused(exported, trained, monkeypatch):
    spared = []
    monkeypatch.setattr(quantization, "in_8_bits", lambda model, _, n: spared.append(n) or model)
    monkeypatch.setattr(quantization, "_SPARED", [0, 1])
    monkeypatch.setattr(quantization, "MAX_LOSS", -100)
    model = onnx.load(exported)
    with pytest.raises(InputError, match="no file was written"):
        quantization.quantize(model, *training_and_validation(trained / "best.pth", None))
    assert spared == [0, sum(node.op_type == "Conv" for node in model.graph.node)]
