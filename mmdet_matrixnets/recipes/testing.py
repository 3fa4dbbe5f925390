"""Fit a config for testing: the data first, then the way to test, then the user's overrides."""

from pathlib import Path
from typing import Any

from mmengine.config import Config

from ..checkpoints.reading import read_checkpoint, trained_classes, trained_pixel_range
from ..config import load_config, nested_dicts, predicts_masks
from ..datasets.classes import choose_classes
from ..datasets.folder import Folder
from ..engine.work_dir import holds_run
from ..errors import InputError
from .configured_data import check_configured_classes, use_pixel_range
from .data import check_splits, use_splits
from .options import EvaluationOptions
from .plan import Plan, apply_overrides, choose_work_dir
from .saved_runs import config_for_testing, config_of_checkpoint, follow_move
from .scale import use_checkpoints_scale, use_scale
from .tta import use_tta


def plan_evaluation(options: EvaluationOptions) -> Plan:
    """Return the test that the options describe. Each of them is applied once."""
    checkpoint = read_checkpoint(options.checkpoint)
    if options.config:
        cfg = load_config(options.config)
        follow_move(cfg, resuming=False)
    else:
        cfg = config_of_checkpoint(checkpoint, options.checkpoint, needs_data=not options.data)
    plan = Plan(cfg)
    if options.data:
        _use_data(plan, options, Folder(Path(options.data)), trained_classes(checkpoint))
    use_pixel_range(cfg, trained_pixel_range(checkpoint))
    if options.scale is not None:
        use_scale(cfg, options.scale, ["test"])
    else:
        use_checkpoints_scale(cfg, checkpoint)
    _use_flags(plan, options)
    _finish(cfg, options)
    cfg.load_from, cfg.resume = str(options.checkpoint), False
    if not options.data:
        check_configured_classes(cfg, ["test"])
    if options.tta:  # This wraps the model and the pipeline, so the overrides must be in them.
        use_tta(cfg)
    return plan


def plan_graph_evaluation(options: EvaluationOptions, model: dict, graph: Any) -> Plan:
    """Return the test of an exported file, which scales images itself and knows no data.

    Args:
        graph: It has the file's ``classes``, ``pixel_range`` and ``batch``.
    """
    if options.config or options.tta:
        raise InputError("an exported file is tested as it is, without a config or --tta")
    if not options.data:
        raise InputError("an exported file does not know its data; pass --data DIR")
    labels = {"type": "LoadAnnotations", "with_mask": model["mask_head"]}
    pipeline = [{"type": "LoadImageFromFile"}, labels, {"type": "PackDetInputs"}]
    plan = Plan(config_for_testing(model, pipeline, options.checkpoint))
    plan.cfg.test_dataloader.batch_size = graph.batch or 1
    _use_data(plan, options, Folder(Path(options.data)), graph.classes)
    use_pixel_range(plan.cfg, graph.pixel_range)
    _use_flags(plan, options)
    _finish(plan.cfg, options)
    return plan


def _finish(cfg: Config, options: EvaluationOptions) -> None:
    """Apply the user's overrides, and keep the results apart from those of a training run."""
    apply_overrides(cfg, options, options.cfg_options)
    if holds_run(Path(cfg.work_dir)):
        cfg.work_dir = str(Path(cfg.work_dir, f"test_{options.split}" if options.split else "test"))


def _use_data(
    plan: Plan, options: EvaluationOptions, folder: Folder, trained: tuple[str, ...]
) -> None:
    name = options.split or ("test" if options.format_only and folder.find("test") else "val")
    split = folder.whole() if name == "all" else folder.require(name)
    if not split.coco.annotations and not options.format_only:
        raise InputError(f"{split.source} has no annotations; pass --format-only")
    reference = folder.find("train") or split
    ids = choose_classes(reference, [split], trained)
    has_masks = any(entry.get("segmentation") for entry in split.coco.annotations)
    scores_masks = (
        "segm" in options.metrics if options.metrics else has_masks or options.format_only
    )
    if predicts_masks(plan.cfg) and not scores_masks:
        plan.cfg.test_evaluator.metric = "bbox"
        for step in nested_dicts(plan.cfg.test_dataloader.dataset):
            step.pop("with_mask", None)
    if options.rank == 0:
        labelled = not options.format_only
        plan.summary += check_splits(plan.cfg, folder, {name: split}, labelled, scores_masks)
    work_dir = choose_work_dir(plan.cfg, options)
    use_splits(plan.cfg, ids, reference, {"test": (name, split)}, work_dir)


def _use_flags(plan: Plan, options: EvaluationOptions) -> None:
    cfg: Config = plan.cfg
    if options.metrics:
        metrics = [options.metrics] if isinstance(options.metrics, str) else list(options.metrics)
        if "segm" in metrics and not predicts_masks(cfg):
            plan.summary.append("This model predicts no masks; evaluating its boxes.")
            metrics = ["bbox"]
        cfg.test_evaluator.metric = metrics
    if options.format_only:
        cfg.test_evaluator.format_only = True
        prefix = choose_work_dir(cfg, options) / "results"
        cfg.test_evaluator.setdefault("outfile_prefix", str(prefix))
    if options.amp:
        cfg.test_cfg.fp16 = True
    if options.show_dir:
        cfg.default_hooks.pictures = {"type": "PicturesHook", "out_dir": str(options.show_dir)}
        if options.data and not options.format_only and "segm" in cfg.test_evaluator.metric:
            for step in nested_dicts(cfg.test_dataloader.dataset):
                if step.get("type") == "LoadAnnotations":
                    step["with_mask"] = True
