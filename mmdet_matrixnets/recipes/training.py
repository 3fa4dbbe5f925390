"""Fit a config for training: the data first, then the schedule, then the user's overrides."""

import copy
import dataclasses
import math
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mmdet.registry import DATASETS
from mmengine.config import Config

from ..checkpoints.reading import (
    last_whole_checkpoint,
    read_checkpoint,
    trained_classes,
    trained_pixel_range,
)
from ..compat.collector import without_collection
from ..compat.registries import mmdet_scope
from ..config import innermost, load_config, nested_dicts
from ..datasets.classes import choose_classes
from ..datasets.coco_dataset import Parsed
from ..datasets.folder import Folder
from ..datasets.images import fit_pixel_range
from ..datasets.split import Split
from ..engine.timed_loop import TIMED_STATE
from ..errors import InputError
from .automatic import fit_automatically
from .configured_data import check_configured_classes, read_configured_training_set, use_pixel_range
from .data import check_input_size, check_scale, check_splits, is_coco, use_splits
from .growth import fit_layers, fit_named_model, is_grown
from .model_choice import choose_model
from .options import TrainingOptions
from .plan import Plan, apply_overrides, choose_work_dir, merge_overrides
from .saved_runs import follow_aside, follow_move
from .scale import use_scale
from .schedule import Schedule


@without_collection()
def plan_training(options: TrainingOptions) -> Plan:
    """Return the run that the options describe. Each of them is applied once."""
    cfg = load_config(options.config) if options.config else None
    if cfg is not None:
        follow_move(cfg, resuming=bool(options.resume))
    work_dir = choose_work_dir(cfg, options)
    load_from = options.load_from and follow_aside(options.load_from, work_dir)
    options = dataclasses.replace(options, work_dir=work_dir, load_from=load_from)
    resumed = last_whole_checkpoint(work_dir) if options.resume is True else options.resume
    checkpoint = read_checkpoint(resumed) if resumed else None
    folder = Folder(Path(options.data)) if options.data else None
    splits = [folder.require("train"), folder.require("val")] if folder else []
    train, reasons = next(iter(splits), None), []
    is_automatic = bool(folder) and (
        cfg is None or (cfg.get("automatic") and not cfg.get("fitted"))
    )
    source = resumed or options.load_from or ""
    start = checkpoint or (read_checkpoint(source) if source else None)
    growth = fit_named_model(cfg, start, source) if cfg is not None and start else None
    if is_automatic or cfg is None:
        cfg, reason = choose_model(cfg, options, splits, start, source)
        reasons.append(f"  Model: {reason}.")
    plan, needs_schedule = Plan(cfg, [growth] if growth else []), _is_written_for_coco(cfg)

    if folder:
        _use_data(plan, options, folder, splits, checkpoint)
    _use_flags(cfg, options)
    if checkpoint and options.minutes:
        _check_has_time_left(checkpoint, options.minutes)
    if source:
        cfg.resume, cfg.load_from = bool(resumed), str(source)
    if options.resume and not resumed:
        plan.summary.append(
            f"{work_dir} has no whole checkpoint to resume, so the run starts anew."
        )

    overrides = dict(options.cfg_options)
    if train and is_automatic:
        reasons += fit_automatically(cfg, train, splits[1], options, checkpoint)
        if is_grown(cfg.model):
            reasons = [fit_layers(cfg.model) if "Layers:" in line else line for line in reasons]
        plan.summary += ["Automatic recipe:", *reasons]
    elif train and needs_schedule and not is_coco(train):
        plan.summary.append(_fit_schedule(cfg, options, overrides, train, checkpoint))
    elif options.epochs and "steps_per_epoch" in cfg:
        cfg.train_cfg.update(
            max_iters=math.ceil(options.epochs * cfg.steps_per_epoch), minutes=options.minutes
        )
    elif options.epochs:
        schedule = _schedule(cfg, options, overrides, train)
        schedule.stretch(schedule.length_of(options.epochs))
    apply_overrides(cfg, options, overrides)
    if train and not is_coco(train):
        cfg.fitted = True
    if train:
        check_input_size(cfg, splits[1])
    if train and options.rank == 0:
        plan.summary += check_scale(cfg, train)

    if not train:
        check_configured_classes(cfg, ("train", "val"))
    _choose_pixel_range(plan, train, checkpoint)
    return plan


def _choose_pixel_range(plan: Plan, train: Split | None, resumed: dict | None) -> None:
    metainfo = innermost(plan.cfg.train_dataloader.dataset).get("metainfo") or {}
    if resumed:
        pixel_range = trained_pixel_range(resumed)
    elif metainfo.get("pixel_range"):
        pixel_range = metainfo["pixel_range"]
    elif train:
        pixel_range = fit_pixel_range(train.image_paths())
    else:
        paths, plan.parsed = read_configured_training_set(plan.cfg)
        pixel_range = fit_pixel_range(paths)
    use_pixel_range(plan.cfg, pixel_range)
    if pixel_range:
        black, white = pixel_range
        plan.summary.append(f"Deep images are read with {black:g} as black and {white:g} as white.")


def _check_has_time_left(resumed: dict, minutes: float) -> None:
    state = resumed.get("message_hub", {}).get("runtime_info", {}).get(TIMED_STATE, {})
    if (
        resumed["meta"].get("iter", 0) >= state.get("length", math.inf)
        and minutes != state["minutes"]
    ):
        raise InputError(
            "this run has ended, so more minutes cannot be added to it. To train on from its "
            "weights, pass --load-from CHECKPOINT in place of --resume."
        )


def _is_written_for_coco(cfg: Config) -> bool:
    dataset = innermost(cfg.train_dataloader.dataset)
    is_own = cfg.get("fitted") or (dataset.get("metainfo") or {}).get("classes")
    return not is_own and "train2017" in dataset.get("ann_file", "")


def _use_data(
    plan: Plan, options: TrainingOptions, folder: Folder, found: list[Split], resumed: dict | None
) -> None:
    cfg, (train, val) = plan.cfg, found
    ids = choose_classes(train, [train, val], trained_classes(resumed) if resumed else ())
    if options.rank == 0:
        plan.summary += check_splits(cfg, folder, {"train": train, "val": val})
    splits = {"train": ("train", train), "val": ("val", val), "test": ("val", val)}
    use_splits(cfg, ids, train, splits, choose_work_dir(cfg, options))
    if not any(key.endswith(("ann_file", "dataset", "dataloader")) for key in options.cfg_options):
        plan.parsed = Parsed(train.coco)


def _use_flags(cfg: Config, options: TrainingOptions) -> None:
    if options.scale is not None:
        use_scale(cfg, options.scale, ("train", "val", "test"))
        cfg.image_scale = float(options.scale)
    if options.minutes is not None:
        if cfg.train_cfg.get("type") != "TimedTrainLoop":
            raise InputError(
                "--minutes needs the automatic recipe; name no config, or pass --epochs"
            )
        cfg.train_cfg.minutes = options.minutes
    if not options.flip:
        for step in nested_dicts(cfg.train_dataloader.dataset):
            if key := {"RandomFlip": "prob", "RandomView": "flip"}.get(step.get("type", "")):
                step[key] = 0.0
    if options.amp:
        cfg.optim_wrapper.type = "AmpOptimWrapper"
    if options.seed is not None:
        cfg.randomness = {**cfg.get("randomness", {}), "seed": options.seed}
    if options.auto_scale_lr:
        if "base_batch_size" not in cfg.get("auto_scale_lr", {}):
            raise InputError("--auto-scale-lr needs auto_scale_lr.base_batch_size in the config")
        cfg.auto_scale_lr.enable = True
    if options.tensorboard:
        if not find_spec("tensorboard"):
            raise InputError("--tensorboard needs TensorBoard; run `pip install tensorboard`")
        backends = cfg.setdefault("visualizer", {"type": "Visualizer"}).setdefault(
            "vis_backends", []
        )
        if all(backend["type"] != "TensorboardVisBackend" for backend in backends):
            backends.append({"type": "TensorboardVisBackend"})


def _fit_schedule(
    cfg: Config, options: TrainingOptions, overrides: dict, train: Split, resumed: dict | None
) -> str:
    """Scale a COCO recipe to the data, and describe the result."""
    schedule = _schedule(cfg, options, overrides, train)
    if options.epochs:
        length = schedule.length_of(options.epochs)
    else:
        planned = (resumed or {}).get("message_hub", {}).get("runtime_info", {})
        given = overrides.get(f"train_cfg.{schedule.key}")
        length = given or planned.get(schedule.key) or schedule.length_for_data()
    schedule.stretch(length)
    schedule.space_out()
    if "optim_wrapper.optimizer.lr" not in overrides:
        schedule.scale_learning_rate()
    return schedule.describe(overrides.get("optim_wrapper.optimizer.lr"))


def _schedule(
    cfg: Config, options: TrainingOptions, overrides: dict[str, Any], train: Split | None
) -> Schedule:
    """Plan for the batch and the images that the overrides will leave."""
    if options.epochs:
        for key in ("train_cfg.max_epochs", "train_cfg.max_iters"):
            overrides.pop(key, None)
    final = copy.deepcopy(cfg)
    merge_overrides(final, overrides)
    dataset = final.train_dataloader.dataset
    if train and "dataset" not in dataset and not dataset.get("indices"):
        return Schedule(cfg, final, len(train.coco.images), options.processes)
    with mmdet_scope():
        return Schedule(cfg, final, len(DATASETS.build(dataset)), options.processes)
