"""``matrixnets test``."""

import argparse
from pathlib import Path

from mmengine.config import Config

from ..checkpoints.reading import read_checkpoint, trained_classes
from ..config import load_config, predicts_masks
from ..datasets.folder import Folder
from ..errors import InputError
from .common import add_run_arguments, apply_run_arguments, open_runner, processes, work_dir_of
from .data_option import check_splits, choose_classes, use_splits
from .tta_option import use_tta


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("checkpoint", help="the weights to evaluate")
    parser.add_argument("--eval", nargs="+", choices=["bbox", "segm"], help="what to evaluate")
    parser.add_argument("--tta", action="store_true", help="merge mirrored and rescaled views")
    parser.add_argument(
        "--split",
        choices=["train", "val", "test", "all"],
        help="the split of --data, or all of a folder that has none; default: val, or with "
        "--format-only test if there is one",
    )
    parser.add_argument(
        "--format-only",
        action="store_true",
        help="write results.bbox.json to the work directory, and evaluate nothing",
    )
    parser.add_argument("--show-dir", type=Path, metavar="DIR", help="draw the detections there")


def run(args: argparse.Namespace) -> dict[str, float]:
    with open_runner(configure(args)) as runner:
        return runner.test()


def configure(args: argparse.Namespace) -> Config:
    """Return the config that the arguments describe."""
    cfg = load_config(args.config)
    if args.data:
        _use_data(cfg, args)
    elif args.split:
        raise InputError("--split needs --data")
    apply_run_arguments(cfg, args)
    cfg.load_from, cfg.resume = args.checkpoint, False
    if args.eval:
        cfg.test_evaluator.metric = args.eval
        if "segm" in args.eval and not predicts_masks(cfg):
            print("This model predicts no masks; evaluating its boxes.")
            cfg.test_evaluator.metric = "bbox"
    if args.format_only:
        cfg.test_evaluator.format_only = True
        cfg.test_evaluator.setdefault("outfile_prefix", str(Path(cfg.work_dir, "results")))
    if args.tta:
        use_tta(cfg)
    if args.amp:
        cfg.test_cfg.fp16 = True
    if args.show_dir:
        cfg.default_hooks.visualization.update(draw=True, test_out_dir=str(args.show_dir.resolve()))
    return cfg


def _use_data(cfg: Config, args: argparse.Namespace) -> None:
    folder = Folder(args.data)
    name = args.split or ("test" if args.format_only and folder.find("test") else "val")
    split = folder.whole() if name == "all" else folder.require(name)
    if not split.coco.annotations and not args.format_only:
        raise InputError(f"{split.source} has no annotations; pass --format-only")
    reference = folder.find("train") or split
    ids = choose_classes(reference, [split], trained_classes(read_checkpoint(args.checkpoint)))
    if processes(args)[0] == 0:
        print("\n".join(check_splits(cfg, folder, {name: split}, labelled=not args.format_only)))
    use_splits(cfg, ids, reference, {"test": split}, work_dir_of(cfg, args))
