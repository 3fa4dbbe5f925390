"""``matrixnets train``."""

import argparse
from pathlib import Path

from mmdet.registry import DATASETS
from mmengine.config import Config
from mmengine.registry import init_default_scope

from ..checkpoints.reading import last_whole_checkpoint, read_checkpoint, trained_classes
from ..config import innermost, load_config
from ..datasets.coco_file import without_collection
from ..datasets.folder import Folder
from ..datasets.split import Split
from ..errors import InputError
from .common import add_run_arguments, apply_run_arguments, open_runner, processes, work_dir_of
from .data_option import check_splits, choose_classes, is_coco, use_splits
from .schedule import Schedule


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
        "--load-from", metavar="CHECKPOINT", help="fine-tune these weights, whatever their classes"
    )
    parser.add_argument(
        "--auto-scale-lr", action="store_true", help="scale the learning rate to the total batch"
    )


def run(args: argparse.Namespace) -> None:
    with open_runner(configure(args)) as runner:
        runner.train()
        best = Path(runner.work_dir, "best.pth")
        if best.exists():
            runner.logger.info(f"The best weights are in {best}, with report.html beside them")


@without_collection()
def configure(args: argparse.Namespace) -> Config:
    """Return the config that the arguments describe."""
    cfg = load_config(args.config)
    if args.epochs is not None and args.epochs < 1:
        raise InputError(f"--epochs must be at least 1, got {args.epochs}")
    written_for_coco = "train2017" in innermost(cfg.train_dataloader.dataset).get("ann_file", "")
    resumed = (
        last_whole_checkpoint(work_dir_of(cfg, args)) if args.resume == "latest" else args.resume
    )
    checkpoint = read_checkpoint(resumed) if resumed else None
    train, summary = _use_data(cfg, args, checkpoint) if args.data else (None, [])
    written = {key: cfg.train_cfg.get(key) for key in ("max_epochs", "max_iters")}
    apply_run_arguments(cfg, args)
    if args.amp:
        cfg.optim_wrapper.type = "AmpOptimWrapper"
    if args.auto_scale_lr:
        if "base_batch_size" not in cfg.get("auto_scale_lr", {}):
            raise InputError("--auto-scale-lr needs auto_scale_lr.base_batch_size in the config")
        cfg.auto_scale_lr.enable = True
    if resumed or args.load_from:
        cfg.resume, cfg.load_from = bool(resumed), str(resumed or args.load_from)
    if args.resume and not resumed:
        summary.append(f"{cfg.work_dir} has no whole checkpoint to resume, so the run starts anew.")
    if train and written_for_coco and not is_coco(train):
        summary.append(_fit_schedule(cfg, args, train, checkpoint, written))
    elif args.epochs:
        schedule = Schedule(cfg, _count_images(cfg, train), processes(args)[1])
        schedule.stretch(schedule.length_of(args.epochs))
    if summary and processes(args)[0] == 0:
        print("\n".join(summary), flush=True)
    return cfg


def _use_data(
    cfg: Config, args: argparse.Namespace, resumed: dict | None
) -> tuple[Split, list[str]]:
    folder = Folder(args.data)
    train, val = folder.require("train"), folder.require("val")
    ids = choose_classes(train, [val], trained_classes(resumed) if resumed else ())
    is_first = processes(args)[0] == 0
    summary = check_splits(cfg, folder, {"train": train, "val": val}) if is_first else []
    use_splits(cfg, ids, train, {"train": train, "val": val, "test": val}, work_dir_of(cfg, args))
    return train, summary


def _fit_schedule(
    cfg: Config, args: argparse.Namespace, train: Split, resumed: dict | None, written: dict
) -> str:
    """Scale a COCO recipe to the data, but leave what ``--cfg-options`` names as it is given.

    Args:
        written: The loop's length before those options, which the milestones belong to.
    """
    schedule = Schedule(cfg, _count_images(cfg, train), processes(args)[1])
    options = dict(args.cfg_options)
    given = options.pop(f"train_cfg.{schedule.key}", None)
    cfg.train_cfg[schedule.key] = written[schedule.key] or schedule.length
    if args.epochs:
        length = schedule.length_of(args.epochs)
    else:
        planned = (resumed or {}).get("message_hub", {}).get("runtime_info", {})
        length = given or planned.get(schedule.key) or schedule.length_for_data()
    schedule.stretch(length)
    schedule.space_out()
    if "optim_wrapper.optimizer.lr" not in options:
        schedule.scale_learning_rate()
    cfg.merge_from_dict(
        {key: value for key, value in options.items() if key.startswith(Schedule.SETTINGS)}
    )
    return schedule.describe()


def _count_images(cfg: Config, train: Split | None) -> int:
    dataset = cfg.train_dataloader.dataset
    if train and "dataset" not in dataset and not dataset.get("indices"):
        return len(train.coco.images)
    init_default_scope(cfg.get("default_scope", "mmdet"))
    return len(DATASETS.build(dataset))
