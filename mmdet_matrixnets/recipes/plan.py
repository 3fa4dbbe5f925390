"""A config that is ready to run, and the steps that training and testing share to get one."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch.distributed
from mmengine.config import Config
from mmengine.registry import RUNNERS
from mmengine.runner import BaseLoop

from .. import register  # noqa: F401
from ..compat.process_state import preserving_process_state, stop_workers
from ..config import innermost, nested_dicts
from ..datasets.coco_dataset import Parsed
from ..engine.hooks import ProgressBarHook
from ..errors import InputError
from .options import RunOptions


@dataclass
class Plan:
    """What a run will do.

    Attributes:
        summary: Lines for the user, on what was found and chosen.
        parsed: The training annotations, if they have been read already.
    """

    cfg: Config
    summary: list[str] = field(default_factory=list)
    parsed: Parsed | None = None


def choose_work_dir(cfg: Config | None, options: RunOptions) -> Path:
    """Name the directory after the config or, for the automatic recipe, after the data."""
    if named := options.work_dir or options.cfg_options.get("work_dir"):
        return Path(named)
    if cfg is None:
        return Path("work_dirs", Path(options.data or "").resolve().name)
    return Path(cfg.get("work_dir") or Path("work_dirs", Path(cfg.filename).stem))


def merge_overrides(cfg: Config, overrides: Mapping[str, Any]) -> None:
    try:
        cfg.merge_from_dict(dict(overrides))
    except (KeyError, TypeError, AssertionError) as error:
        raise InputError(f"--cfg-options do not fit the config: {error}") from None


def apply_overrides(cfg: Config, options: RunOptions, overrides: Mapping[str, Any]) -> None:
    """Give the user's settings the last word, and add what every run of this package needs."""
    work_dir = choose_work_dir(cfg, options)
    merge_overrides(cfg, overrides)
    cfg.launcher, cfg.work_dir = options.launcher, str(work_dir)
    cfg.setdefault("runner_type", "MatrixRunner")
    for part in nested_dicts([cfg.get("val_evaluator"), cfg.get("test_evaluator")]):
        counts_recall = "proposal" in str(part.get("metric"))
        if part.get("type") == "CocoMetric" and part.get("ann_file") and not counts_recall:
            part["type"] = "RatioCocoMetric"
    # A stock config that is saved with these changes must find their components again.
    cfg.setdefault("custom_imports", {"imports": ["mmdet_matrixnets.register"]})


@contextlib.contextmanager
def open_runner(plan: Plan) -> Iterator[Any]:
    """Build a plan's runner. However the block ends, it leaves no worker, lock or setting."""
    # The runner prints its config at the start and into each checkpoint, and yapf takes a second.
    cfg = Config(plan.cfg.to_dict(), plan.cfg.text, plan.cfg.filename, format_python_code=False)
    had_joined = torch.distributed.is_initialized()
    with preserving_process_state():
        runner = RUNNERS.build(cfg)
        if plan.parsed:
            dataset = innermost(runner._train_dataloader["dataset"])
            if dataset["type"] == "CocoFileDataset":
                dataset["parsed"] = plan.parsed
        try:
            yield runner
        finally:
            _close(runner)
    if torch.distributed.is_initialized() and not had_joined:
        # A process that exits straight after a collective can abort, as gloo is still freeing it.
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


def _close(runner: Any) -> None:
    for loop in (runner._train_loop, runner._val_loop, runner._test_loop):
        if isinstance(loop, BaseLoop):
            stop_workers(loop)
    for hook in runner.hooks:
        if isinstance(hook, ProgressBarHook):
            hook.close()
    runner.visualizer.close()
    if hasattr(runner, "out"):
        runner.out.release()
