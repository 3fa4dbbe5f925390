import shutil

import cv2
import pytest
from support import SMALL, as_options, quick_settings, write_scenes

from mmdet_matrixnets import Detector
from mmdet_matrixnets.cli import main


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root, {"train": 8}, side=64)
    # The same seed again: a moment's training is then enough to find something in validation.
    write_scenes(root, {"val": 3}, side=64)
    return root


@pytest.fixture
def data(scenes, tmp_path):
    """A copy of the scenes that a test may change."""
    return shutil.copytree(scenes, tmp_path / "data")


@pytest.fixture(scope="session")
def settings():
    return quick_settings(SMALL) | {
        "model.bbox_head.feat_channels": 32,
        "model.bbox_head.stacked_convs": 1,
        "model.layout.base_range": (12, 24),
        "model.test_cfg.size_tolerance": 1,
        "optim_wrapper.optimizer.lr": 0.01,
        "default_hooks.checkpoint.interval": 20,
        "train_cfg.val_interval": 20,
    }


@pytest.fixture(scope="session")
def options(settings):
    """The same settings, for a command line."""
    return ["--cfg-options", *as_options(settings)]


@pytest.fixture(scope="session")
def trained(tmp_path_factory, scenes, options):
    """The work directory of a finished run."""
    work_dir = tmp_path_factory.mktemp("run")
    main(["train", SMALL, f"--data={scenes}", f"--work-dir={work_dir}", "--epochs=40", *options])
    return work_dir


@pytest.fixture(scope="session")
def detector(trained):
    return Detector(trained / "best.pth", device="cpu")


@pytest.fixture(scope="session")
def video(scenes, tmp_path_factory):
    """The eight training scenes, without loss, at four frames a second."""
    path = tmp_path_factory.mktemp("video") / "clip.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"FFV1"), 4, (64, 64))
    for image in sorted(scenes.glob("images/train_*")):
        writer.write(cv2.imread(str(image)))
    writer.release()
    return path
