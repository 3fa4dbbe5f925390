"""``matrixnets demo``."""

import argparse
from pathlib import Path

from ..datasets.scenes import write_scenes
from . import test, train
from .common import parse_verb

_CONFIG = "xcornernet_r18_x19_small"
_SCENES = {"train": 400, "val": 20, "test": 60}
# The scenes are so small that worker processes would cost more than they save.
_SETTINGS = ["randomness.seed=0"] + [
    f"{loader}_dataloader.{setting}"
    for loader in _SCENES
    for setting in ("num_workers=0", "persistent_workers=False")
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--work-dir", type=Path, default=Path("work_dirs/demo"), metavar="DIR")


def run(args: argparse.Namespace) -> None:
    data, pictures = args.work_dir / "scenes", args.work_dir / "pictures"
    print(f"Drawing {sum(_SCENES.values())} scenes in {data}")
    write_scenes(data, _SCENES)
    shared = [f"--data={data}", f"--work-dir={args.work_dir}", "--cfg-options", *_SETTINGS]
    train.run(
        parse_verb(train, _CONFIG, "--amp", "--epochs=5", *shared, "train_cfg.val_interval=5")
    )
    best = str((args.work_dir / "best.pth").resolve())
    shared.append("visualizer.name=test")  # A process may create each name only once.
    figures = test.run(
        parse_verb(test, _CONFIG, best, "--split=test", f"--show-dir={pictures}", *shared)
    )
    print(
        f"\nOn {_SCENES['test']} unseen scenes: AP50 {figures['coco/bbox_mAP_50']:.3f}, "
        f"AP {figures['coco/bbox_mAP']:.3f}.\n"
        f"Pictures, with the truth on the left and the detections on the right: {pictures}\n"
        f"The report on the training: {args.work_dir / 'report.html'}"
    )
