"""Runs that are killed, fill the disk or diverge."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest
import torch
from mmengine.dataset import InfiniteSampler
from support import SMALL
from torch.testing import assert_close

from mmdet_matrixnets import train
from mmdet_matrixnets.cli import main
from mmdet_matrixnets.datasets.coco_dataset import CocoFileDataset
from mmdet_matrixnets.models import XCornerHead

EVERY_EPOCH = ["default_hooks.checkpoint.interval=1", "default_hooks.checkpoint.max_keep_ckpts=1"]


@pytest.fixture
def command(scenes, options, tmp_path):
    def words(*flags, settings=(), config=SMALL):
        shared = [f"--data={scenes}", f"--work-dir={tmp_path / 'run'}"]
        return ["train", config, *shared, *flags, *options, *settings]

    return words


def checkpoints(folder):
    return sorted(path.name for path in folder.iterdir() if ".pth" in path.name)


def test_a_run_killed_while_saving_continues(command, tmp_path):
    script = """
import os, sys
from mmengine.fileio import LocalBackend
from mmdet_matrixnets.cli import main
put = LocalBackend.put
def die_halfway(self, data, path):
    if "epoch_3" in str(path):
        put(self, data[: len(data) // 2], path)
        os.kill(os.getpid(), 9)
    put(self, data, path)
LocalBackend.put = die_halfway
main(sys.argv[1:])
"""
    settings = [*EVERY_EPOCH, "train_cfg.val_interval=2"]
    killed = subprocess.run(
        [sys.executable, "-c", script, *command("--epochs=4", settings=settings)]
    )
    assert killed.returncode == -signal.SIGKILL
    run = tmp_path / "run"
    (run / "last_checkpoint").write_text("")
    (run / "metrics.json").unlink()
    # A best score that the rest of the run cannot beat.
    best = torch.load(run / "best.pth")
    best["meta"]["metrics"]["coco/bbox_mAP"] = 2.0
    torch.save(best, run / "best.pth")

    main(command("--resume", settings=settings))
    assert checkpoints(run) == ["best.pth", "epoch_4.pth"]
    assert torch.load(run / "epoch_4.pth")["optimizer"]["state"][0]["step"] == 4 * 2
    assert torch.load(run / "best.pth")["meta"]["iter"] == 2 * 2
    assert json.loads((run / "metrics.json").read_text())["coco/bbox_mAP"] == 2
    assert "resume = False" in (run / f"{SMALL}.py").read_text()
    history = json.loads((run / "history.json").read_text())
    assert [step for step, _ in history["losses"]] == list(range(1, 9))
    assert [each["iter"] for each in history["validations"]] == [4, 8]


@pytest.mark.parametrize(("victim", "kept"), [("epoch_2", "epoch_1.pth"), ("best", "epoch_2.pth")])
def test_a_full_disk_keeps_the_last_checkpoint(command, tmp_path, monkeypatch, victim, kept):
    sync = os.fsync

    def fill_up(descriptor):
        if f".{victim}.pth" in os.readlink(f"/proc/self/fd/{descriptor}"):
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        with pytest.raises(SystemExit, match=rf"No space.*{victim}\.pth'.*--resume"):
            main(command("--epochs=2", settings=EVERY_EPOCH))
    assert checkpoints(tmp_path / "run") == [kept]
    main(command("--epochs=2", "--resume", settings=EVERY_EPOCH))
    assert checkpoints(tmp_path / "run") == ["best.pth", "epoch_2.pth"]


def test_resuming_elsewhere_continues_and_downloads_nothing(
    trained, scenes, settings, tmp_path, monkeypatch
):
    def resume(name, epochs):
        hub = {"model.backbone.init_cfg": {"type": "Pretrained", "checkpoint": "hf://owner/model"}}
        shared = {"data": scenes, "work_dir": tmp_path / "run", "cfg_options": settings | hub}
        train(SMALL, resume=trained / name, epochs=epochs, **shared)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", pytest.fail)
    with pytest.raises(ValueError, match="no optimiser"):
        resume("best.pth", 40)
    with pytest.raises(ValueError, match="max_epochs=40, not 60"):
        resume("epoch_20.pth", 60)
    resume("epoch_20.pth", 40)
    run = tmp_path / "run"
    assert checkpoints(run) == ["best.pth", "epoch_40.pth"]
    resumed, whole = (torch.load(folder / "epoch_40.pth")["optimizer"] for folder in (run, trained))
    assert resumed["state"][0]["step"] == 40 * 2
    assert resumed["param_groups"][0]["lr"] == whole["param_groups"][0]["lr"]


def test_a_late_resume_loads_only_the_next_images(command, tmp_path, monkeypatch):
    def words(*flags, length):
        settings = [f"train_cfg.max_iters={length}", "train_dataloader.batch_size=1"]
        return command(*flags, settings=settings, config="xcornernet_r50_x19")

    main(words(length=1))
    late = torch.load(tmp_path / "run/iter_1.pth")
    late["meta"]["iter"] = 300_001
    late["message_hub"]["runtime_info"]["max_iters"] = 300_003
    torch.save(late, tmp_path / "run/iter_300001.pth")
    loaded, prepare = [], CocoFileDataset.prepare_data

    def record(dataset, index):
        loaded.extend([] if dataset.test_mode else [index])
        return prepare(dataset, index)

    monkeypatch.setattr(CocoFileDataset, "prepare_data", record)
    main(words("--resume", length=300_003))
    order = iter(InfiniteSampler(range(8), seed=0))
    assert loaded == [next(order) for _ in range(300_003)][-2:]


@pytest.mark.parametrize("flags", [["--epochs=1"], ["--epochs=40", "--resume=RUN/epoch_20.pth"]])
def test_an_earlier_runs_results_are_never_overwritten(trained, command, tmp_path, flags):
    run = shutil.copytree(trained, tmp_path / "run")
    main(command(*(flag.replace("RUN", str(run)) for flag in flags)))
    (kept,) = run.glob("before_*")
    for name in ("best.pth", "epoch_20.pth", "epoch_40.pth", "report.html", f"{SMALL}.py"):
        assert (kept / name).read_bytes() == (trained / name).read_bytes()
    assert (run / "best.pth").exists()


def test_a_work_directory_takes_one_run_at_a_time(command, tmp_path):
    (tmp_path / "run").mkdir()
    hold = "import fcntl, sys; fcntl.lockf(f := open(sys.argv[1], 'w'), 2); input('held\\n')"
    words = [sys.executable, "-c", hold, tmp_path / "run/.lock"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        with pytest.raises(SystemExit, match="another run is using"):
            main(command("--epochs=1"))
        other.communicate(b"\n")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda loss: loss * torch.inf, r"iteration 4 \(loss=inf.* on .*train_000\d\.png, "),
        (lambda loss: loss + (0 * loss).sqrt(), "weights are not finite after iteration 4"),
    ],
)
def test_divergence_stops_the_run(command, tmp_path, monkeypatch, spoil, message):
    calls, loss = [], XCornerHead.loss

    def diverge(*args):
        calls.append(loss(*args)["loss_heatmap"])
        return {"loss_heatmap": spoil(calls[-1]) if len(calls) == 4 else calls[-1]}

    monkeypatch.setattr(XCornerHead, "loss", diverge)
    with pytest.raises(SystemExit, match=message):
        main(command("--epochs=3", settings=EVERY_EPOCH))
    assert checkpoints(tmp_path / "run") == ["epoch_1.pth"]


def test_fine_tuning_keeps_known_classes_by_name(trained, data, command, tmp_path, capsys):
    for path in data.glob("annotations/*.json"):
        content = json.loads(path.read_text())
        content["categories"] = [{"id": 9, "name": "rod"}, *content["categories"][::-1]]
        path.write_text(json.dumps(content))
    flags = [f"--data={data}", f"--load-from={trained / 'best.pth'}", "--epochs=1"]
    main(command(*flags, settings=["optim_wrapper.optimizer.lr=0"]))
    old, new = (
        torch.load(Path(run, "best.pth"))["state_dict"] for run in (trained, tmp_path / "run")
    )
    kept = [k for k in old if k.endswith("weight") and not ("heatmap" in k and "output" in k)]
    assert_close([new[key] for key in kept], [old[key] for key in kept])
    for key in (key for key in old if "heatmap" in key and "output" in key):
        assert_close(new[key][1:], old[key].flip(0))
    assert new["bbox_head.heatmap.tl.output.bias"][0].sigmoid() == pytest.approx(0.01)
    assert "adds 1 class ('rod')" in capsys.readouterr().out
    with pytest.raises(SystemExit, match=r"does not fit.*bbox_head"):
        main(command(*flags, settings=["model.bbox_head.feat_channels=16"]))
