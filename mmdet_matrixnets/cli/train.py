"""``matrixnets train``."""

import argparse
import math
import os
from pathlib import Path

from mmdet.registry import DATASETS
from mmengine.config import Config
from mmengine.registry import init_default_scope

from ..datasets.folder import require_split
from ..errors import InputError
from .common import add_run_arguments, apply_run_arguments, load_config, open_runner, predicts_masks
from .data_option import require_masks, use_splits


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("--epochs", type=int, metavar="N", help="stretch the schedule to N epochs")
    parser.add_argument(
        "--resume",
        nargs="?",
        const="latest",
        metavar="CHECKPOINT",
        help="continue from a checkpoint; by default, from the work directory's last",
    )
    parser.add_argument(
        "--auto-scale-lr", action="store_true", help="scale the learning rate to the total batch"
    )


def run(args: argparse.Namespace) -> None:
    with open_runner(configure(args)) as runner:
        runner.train()
        best = Path(runner.work_dir, "best.pth")
        if best.exists():
            runner.logger.info(f"The best weights are in {best}")


def configure(args: argparse.Namespace) -> Config:
    """Return the config that the arguments describe."""
    cfg = load_config(args.config)
    if args.data:
        train, val = require_split(args.data, "train"), require_split(args.data, "val")
        for split in (train, val):
            if all(entry["iscrowd"] for entry in split.coco.annotations):
                raise InputError(
                    f"{split.annotation_file} has no annotations, or only ones flagged iscrowd, "
                    "which are ignored. Single objects need iscrowd 0."
                )
            if predicts_masks(cfg):
                require_masks(split)
        use_splits(cfg, train, {"train": train, "val": val, "test": val})
    apply_run_arguments(cfg, args)
    if args.amp:
        cfg.optim_wrapper.type = "AmpOptimWrapper"
    if args.auto_scale_lr:
        if "base_batch_size" not in cfg.get("auto_scale_lr", {}):
            raise InputError("--auto-scale-lr needs auto_scale_lr.base_batch_size in the config")
        cfg.auto_scale_lr.enable = True
    if args.resume:
        cfg.resume = True
        cfg.load_from = None if args.resume == "latest" else args.resume
    if args.epochs is not None:
        _set_epochs(cfg, args.epochs)
    return cfg


def _set_epochs(cfg: Config, epochs: int) -> None:
    """Stretch the loop and what is counted in its unit. A warm-up is only ever shortened."""
    if epochs < 1:
        raise InputError(f"--epochs must be at least 1, got {epochs}")
    iterations = math.ceil(epochs * _iterations_per_epoch(cfg))
    by_epoch = "max_epochs" in cfg.train_cfg
    key, length = ("max_epochs", epochs) if by_epoch else ("max_iters", iterations)
    factor = length / cfg.train_cfg[key]
    cfg.train_cfg[key] = length

    def stretch(steps: int) -> int:
        return max(round(steps * factor), 1) if steps else 0

    if not by_epoch and "val_interval" in cfg.train_cfg:
        cfg.train_cfg.val_interval = max(stretch(cfg.train_cfg.val_interval), length // epochs)
    schedulers = cfg.get("param_scheduler") or []
    for scheduler in [schedulers] if isinstance(schedulers, dict) else schedulers:
        in_epochs, begin = scheduler.get("by_epoch", True), scheduler.get("begin", 0)
        if scheduler["type"] == "LinearLR" and not in_epochs and not begin and "end" in scheduler:
            # A ramp of one step would stay at its start for good.
            scheduler["end"] = max(min(scheduler["end"], iterations // 10), 2)
        elif in_epochs == by_epoch:
            for name in scheduler.keys() & {"begin", "end", "T_max"}:
                scheduler[name] = stretch(scheduler[name])
            if "end" in scheduler:
                scheduler["end"] = max(scheduler["end"], stretch(begin) + 1)
            if "milestones" in scheduler:
                scheduler["milestones"] = [stretch(step) for step in scheduler["milestones"]]


def _iterations_per_epoch(cfg: Config) -> float:
    init_default_scope(cfg.get("default_scope", "mmdet"))
    counts = ("WORLD_SIZE", "SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE")
    processes = next((int(os.environ[name]) for name in counts if name in os.environ), 1)
    loader = cfg.train_dataloader
    batch_size = loader.batch_size * (1 if cfg.launcher == "none" else processes)
    return len(DATASETS.build(loader.dataset)) / batch_size
