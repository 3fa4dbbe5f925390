"""``train`` and ``evaluate``, as a notebook calls them."""

import gc
import json
import multiprocessing
import os
import random
import runpy
import shutil
import subprocess
import sys
import threading

import cv2
import numpy as np
import pytest
import torch
from mmengine.logging import MMLogger
from mmengine.registry import DefaultScope
from support import ALIGNED, FAMILIES, ROOT, SMALL, edit, quick_settings
from torch.testing import assert_close

from mmdet_matrixnets import Detector, InputError, evaluate, train
from mmdet_matrixnets.cli import main
from mmdet_matrixnets.engine.hooks import HistoryHook
from mmdet_matrixnets.recipes.options import EvaluationOptions, TrainingOptions
from mmdet_matrixnets.recipes.plan import open_runner
from mmdet_matrixnets.recipes.testing import plan_evaluation
from mmdet_matrixnets.recipes.training import plan_training

WORKERS = {"train_dataloader.num_workers": 2, "train_dataloader.persistent_workers": True}


def weights(path):
    return torch.load(path)["state_dict"]


def test_the_example_goes_from_a_few_labels_to_a_second_model(scenes, video, settings, tmp_path):
    example = runpy.run_path(str(ROOT / "examples/label_and_retrain.py"))["main"]
    example(
        scenes, scenes / "images", video, tmp_path, config=SMALL, epochs=30, cfg_options=settings
    )
    assert len(list(tmp_path.glob("prelabelled/labels/*.txt"))) == 11
    assert json.loads((tmp_path / "second/metrics.json").read_text())["coco/bbox_mAP_50"] > 0


@pytest.mark.parametrize(
    ("name", "changes"),
    [(SMALL, WORKERS), (ALIGNED, {"train_dataloader.num_workers": 1, "val_cfg.fp16": False})],
)
def test_runs_leave_the_process_as_they_found_it(scenes, tmp_path, name, changes):
    def state():
        return (
            set(threading.enumerate()),
            multiprocessing.active_children(),
            multiprocessing.get_start_method(allow_none=True),
            dict(os.environ),
            cv2.getNumThreads(),
            (random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()),
            (list(MMLogger._instance_dict), list(DefaultScope._instance_dict), gc.isenabled()),
        )

    before = state()
    run = train(
        name, data=scenes, work_dir=tmp_path, epochs=1, cfg_options=quick_settings(name) | changes
    )
    assert evaluate(run.best) == pytest.approx(run.metrics, abs=1e-3)
    assert state() == before
    assert run.report.exists()


@pytest.mark.parametrize(
    ("name", "changes", "last"),
    [
        (FAMILIES[3], {"train_cfg.max_epochs": 3}, "epoch_3.pth"),
        (
            "xcornernet_r50_x19",
            {"train_cfg.max_iters": 6, "train_dataloader.batch_size": 1},
            "iter_6.pth",
        ),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(scenes, tmp_path, monkeypatch, name, changes, last):
    changes = quick_settings(name) | changes | {"default_hooks.checkpoint.interval": 2}
    del changes["randomness.seed"]

    def run(folder, changes=changes, **options):
        train(name, data=scenes, work_dir=tmp_path / folder, cfg_options=changes, **options)
        return weights(tmp_path / folder / last)

    def interrupt(self, runner, **kwargs):
        if runner.iter == 4:
            raise KeyboardInterrupt

    whole = run("whole", seed=5)
    with monkeypatch.context() as patch:
        patch.setattr(HistoryHook, "after_train_iter", interrupt)
        with pytest.raises(KeyboardInterrupt):
            run("broken", seed=5)
    # Neither the seed nor the workers need to be repeated.
    assert_close(run("broken", changes | WORKERS, resume=True), whole, rtol=0, atol=0)
    assert len(list((tmp_path / "broken").glob("before_*"))) == 0


def test_a_moved_run_resumes_and_tests_where_it_is(data, settings, tmp_path):
    (data / "annotations/val.json").unlink()  # The run then writes both splits itself.
    every = settings | {"default_hooks.checkpoint.interval": 1}
    first = train(SMALL, data=data, work_dir=tmp_path / "old", epochs=2, cfg_options=every)
    moved = first.work_dir.rename(tmp_path / "moved")
    whole = weights(moved / "epoch_2.pth")
    (moved / "epoch_2.pth").unlink()
    main(["train", str(moved / f"{SMALL}.py"), "--resume", "--local-rank=0"])
    assert_close(weights(moved / "epoch_2.pth"), whole, rtol=0, atol=0)
    report = (moved / "report.html").read_bytes()
    before = set(moved.iterdir())
    main(["test", str(moved / "best.pth")])
    assert set(moved.iterdir()) - before == {moved / "test"}
    assert list(moved.glob("test/*/*.log"))
    assert json.loads((moved / "test/metrics.json").read_text()) == pytest.approx(first.metrics)
    assert (moved / "test/report.html").exists()
    assert (moved / "report.html").read_bytes() == report
    assert not (tmp_path / "old").exists()


def test_a_checkpoint_alone_needs_data_which_may_lack_a_class(trained, data, tmp_path):
    def drop_posts(content):
        content["categories"] = [c for c in content["categories"] if c["name"] != "post"]
        content["annotations"] = [e for e in content["annotations"] if e["category_id"] != 2]

    alone = shutil.copy(trained / "best.pth", tmp_path)
    with pytest.raises(InputError, match="pass --data DIR"):
        evaluate(alone, work_dir=tmp_path / "out")
    (data / "annotations/train.json").unlink()
    edit(data / "annotations/val.json", drop_posts)
    figures = evaluate(alone, data=data, work_dir=tmp_path / "out")
    recorded = json.loads((trained / "metrics.json").read_text())
    assert figures["coco/beam_precision"] == pytest.approx(recorded["coco/beam_precision"])
    assert json.loads((tmp_path / "out/metrics.json").read_text()) == figures


def test_fine_tuning_in_place_survives_an_interruption(
    trained, scenes, settings, tmp_path, monkeypatch
):
    def interrupt(self, runner, **kwargs):
        raise KeyboardInterrupt

    folder = shutil.copytree(trained, tmp_path / "run")
    shared = {"data": scenes, "work_dir": folder, "epochs": 1, "load_from": folder / "best.pth"}
    frozen = settings | {"optim_wrapper.optimizer.lr": 0}
    with monkeypatch.context() as patch:
        patch.setattr(HistoryHook, "after_train_iter", interrupt)
        with pytest.raises(KeyboardInterrupt):
            train(SMALL, cfg_options=frozen, **shared)
    best, key = (
        train(SMALL, resume=True, cfg_options=frozen, **shared).best,
        "backbone.conv1.weight",
    )
    assert weights(best)[key].equal(weights(trained / "best.pth")[key])


def test_masks_alone_choose_the_best_checkpoint(scenes, tmp_path):
    changes = quick_settings(FAMILIES[3]) | {"val_evaluator.metric": "segm"}
    run = train(FAMILIES[3], data=scenes, work_dir=tmp_path, epochs=1, cfg_options=changes)
    assert "coco/segm_mAP" in run.metrics
    assert "coco/bbox_mAP" not in run.metrics
    assert run.report.exists()
    boxes = shutil.copytree(scenes, tmp_path / "boxes")
    edit(
        boxes / "annotations/val.json", lambda c: [e.pop("segmentation") for e in c["annotations"]]
    )
    assert {key[:9] for key in evaluate(run.best, data=boxes) if "mAP" in key} == {"coco/bbox"}


@pytest.mark.parametrize("kind", ["CocoDataset", "CocoFileDataset"])
@pytest.mark.parametrize("metainfo", [None, {"classes": ("Beam", "post", "crate")}])
def test_boxes_of_a_class_that_the_config_lacks_stop_the_run(trained, tmp_path, kind, metainfo):
    changes = {"type": kind, "metainfo": metainfo}
    changes = {f"train_dataloader.dataset.{key}": value for key, value in changes.items()}
    with pytest.raises(InputError, match=r"\('beam', 'post', 'crate'\).*\('(Beam|person)', "):
        train(trained / f"{SMALL}.py", work_dir=tmp_path, cfg_options=changes)


def test_deep_images_keep_the_data_sets_range_in_prediction(data, settings, tmp_path):
    for path in data.glob("images/*"):
        cv2.imwrite(path, cv2.imread(path, cv2.IMREAD_GRAYSCALE).astype(np.uint16) * 16)
    run = train(SMALL, data=data, work_dir=tmp_path / "run", epochs=1, cfg_options=settings)
    dark = cv2.imread(data / "images/val_0001.png", cv2.IMREAD_UNCHANGED) // 128 * 16
    deep = dark.copy()
    dark[0, 0], deep[0, 0] = 4080, 65535  # A hot pixel.
    detector = Detector(run.best)
    found, expected = detector(deep, 0), detector((dark // 16).astype(np.uint8), 0)
    assert np.abs(found.origin.pixels.astype(int) - expected.origin.pixels).max() <= 1


def test_a_scale_is_remembered_and_can_be_changed(scenes, settings, tmp_path):
    run = train(SMALL, data=scenes, work_dir=tmp_path, epochs=1, scale=2, cfg_options=settings)
    assert torch.load(run.best)["meta"]["input_size"] == [128, 128]
    image = cv2.imread(scenes / "images/val_0001.png")
    found = Detector(run.best)(image, 0)
    doubled = Detector(run.best, scale=1)(cv2.resize(image, (128, 128)), 0)
    assert len(found)
    np.testing.assert_allclose(2 * found.boxes, doubled.boxes, atol=1e-3)


def test_averaged_weights_decode_in_fp32(scenes, tmp_path, monkeypatch):
    monkeypatch.setattr("mmdet_matrixnets.engine.amp.has_fast_amp", lambda device: True)
    changes = quick_settings(FAMILIES[3]) | {"custom_hooks": [{"type": "EMAHook"}]}
    shared = {"config": FAMILIES[3], "data": scenes, "work_dir": tmp_path, "cfg_options": changes}
    best, seen = train(epochs=1, **shared).best, set()
    with open_runner(plan_evaluation(EvaluationOptions(checkpoint=best, amp=True, **shared))) as r:
        head = r.model.roi_head.bbox_head
        decode = head.predict_by_feat
        head.predict_by_feat = lambda **kw: seen.add(kw["bbox_preds"][0].dtype) or decode(**kw)
        r.test()
    assert seen == {torch.float32}


def test_a_terminal_gets_a_bar_and_the_log_its_lines(
    scenes, settings, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    changes = settings | {"default_hooks.logger.interval": 1}
    train(SMALL, data=scenes, work_dir=tmp_path, epochs=2, cfg_options=changes)
    shown, (log,) = capsys.readouterr().out, tmp_path.glob("*/*.log")
    assert all(part in shown for part in ("step 4/4", "left", "loss ", "best AP "))
    assert "Epoch(train)" not in shown
    assert log.read_text().count("Epoch(train)") == 4


def test_tensorboard_is_one_option(scenes, tmp_path, monkeypatch):
    options = TrainingOptions(data=scenes, work_dir=tmp_path, tensorboard=True)
    monkeypatch.setattr("mmdet_matrixnets.recipes.training.find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install tensorboard"):
        plan_training(options)
    monkeypatch.setattr("mmdet_matrixnets.recipes.training.find_spec", lambda name: True)
    assert plan_training(options).cfg.visualizer.vis_backends[-1]["type"] == "TensorboardVisBackend"


def test_ctrl_c_ends_in_one_line(scenes, monkeypatch, capsys):
    def interrupt(options):
        raise KeyboardInterrupt

    monkeypatch.setattr("mmdet_matrixnets.apis.training.plan_training", interrupt)
    with pytest.raises(SystemExit, match="130"):
        main(["train", f"--data={scenes}"])
    (line,) = capsys.readouterr().err.splitlines()
    assert "--resume" in line


def test_help_imports_no_heavy_package():
    script = """
import contextlib, sys
from mmdet_matrixnets.cli import _VERBS, main
for verb in _VERBS:
    with contextlib.suppress(SystemExit):
        main([verb, "--help"])
sys.exit(bool({"torch", "numpy", "mmengine"} & sys.modules.keys()))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert result.stdout.count(b"usage:") == 7
