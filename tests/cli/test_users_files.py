"""No command overwrites, moves or deletes a file that the product did not write."""

import json
import shutil

import pytest
import torch
from support import SMALL

from mmdet_matrixnets import InputError, analyze, evaluate, train
from mmdet_matrixnets.cli import main

MINE = b"the user's own\n"


def plant(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(MINE)
    return path


@pytest.fixture
def run(scenes, settings, tmp_path):
    def start(config=SMALL, epochs=1, changes=(), **options):
        shared = {"data": scenes, "work_dir": tmp_path, "cfg_options": settings | dict(changes)}
        return train(config, epochs=epochs, **shared, **options)

    return start


def test_training_leaves_a_config_and_other_checkpoints_alone(run, tmp_path):
    text = f"# Mine.\n_base_ = 'mmdet_matrixnets::{SMALL}'\n"
    (tmp_path / "my.py").write_text(text)
    others = [plant(tmp_path / name) for name in ("best_v1.pth", "iter_7.pth", "last_checkpoint")]
    torch.save({"w": torch.ones(1)}, tmp_path / "epoch_0.pth")
    pruning = {f"default_hooks.checkpoint.{key}": 1 for key in ("interval", "max_keep_ckpts")}
    for _ in range(2):
        run(tmp_path / "my.py", 2, pruning)
    assert (tmp_path / "my.py").read_text() == text
    assert all(path.read_bytes() == MINE for path in others)
    assert sorted(p.name for p in tmp_path.glob("epoch_*")) == ["epoch_0.pth", "epoch_2.pth"]
    assert sorted(p.name for p in tmp_path.glob("*.py")) == ["my.py", "my_run.py"]


@pytest.mark.parametrize("name", ["best.pth", "epoch_1.pth", "metrics.json", "report.html"])
def test_training_stops_before_it_would_replace_a_file(run, tmp_path, name):
    path = plant(tmp_path / name)
    with pytest.raises(InputError, match=f"{name} would be overwritten.*--work-dir"):
        run()
    assert path.read_bytes() == MINE


@pytest.mark.parametrize(
    ("name", "asked"),
    [
        ("metrics.json", {}),
        ("results.bbox.json", {"format_only": True}),
        ("val_0002.png", {"show_dir": "."}),
    ],
)
def test_testing_stops_likewise(trained, tmp_path, monkeypatch, name, asked):
    monkeypatch.chdir(tmp_path)
    path = plant(tmp_path / name)
    with pytest.raises(InputError, match=f"{name} would be overwritten"):
        evaluate(trained / "best.pth", work_dir=tmp_path, **asked)
    assert path.read_bytes() == MINE


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("pictures/a.png.jpg", None),
        ("predictions.json", None),
        ("a.json", "labelme"),
        ("labels/a.txt", "yolo"),
        ("data.yaml", "yolo"),
        ("JPEGImages/a.png", "voc"),
        ("labels.csv", "csv"),
        ("annotations.json", "coco"),
    ],
)
def test_predicting_stops_before_it_writes_anything(detector, scenes, tmp_path, name, kind):
    image, path = shutil.copy(scenes / "images/val_0001.png", tmp_path / "a.png"), tmp_path / name
    plant(path)
    before = set(tmp_path.rglob("*"))
    with pytest.raises(InputError, match=f"{name} would be overwritten.*--out"):
        detector.predict(image, tmp_path, format=kind)
    assert (path.read_bytes(), set(tmp_path.rglob("*"))) == (MINE, before)


def test_predicting_repeats_but_keeps_a_corrected_label(detector, scenes, tmp_path):
    shutil.copy(scenes / "images/val_0001.png", tmp_path / "a.png")
    for _ in range(2):
        assert not detector.predict(tmp_path, tmp_path, format="yolo")
    assert len(json.loads((tmp_path / "predictions.json").read_text())["images"]) == 1
    label = plant(tmp_path / "labels/a.txt")
    with pytest.raises(InputError, match="edited since"):
        detector.predict(tmp_path, tmp_path, format="yolo")
    assert label.read_bytes() == MINE


def test_the_other_verbs_stop_likewise(trained, scenes, tmp_path):
    paths = [plant(tmp_path / n) for n in ("boxes.png", "a.onnx", "scenes/images/train_0001.png")]
    with pytest.raises(InputError, match="would be overwritten"):
        analyze(scenes, out=tmp_path)
    for words in (["export", trained / "best.pth", paths[1]], ["demo", f"--work-dir={tmp_path}"]):
        with pytest.raises(SystemExit, match="would be overwritten"):
            main(list(map(str, words)))
    assert all(path.read_bytes() == MINE for path in paths)


def test_the_best_checkpoint_names_no_folder(trained, scenes):
    content = (trained / "best.pth").read_bytes()
    assert str(scenes.parent).encode() in (trained / "epoch_40.pth").read_bytes()
    assert str(scenes.parent).encode() not in content
    assert scenes.name.encode() not in content
