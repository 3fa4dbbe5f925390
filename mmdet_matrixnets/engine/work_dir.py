"""What a run leaves in its work directory."""

import fcntl
import json
import shutil
from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS
from mmengine.config import Config
from mmengine.dist import (
    all_gather_object,
    barrier,
    broadcast_object_list,
    is_main_process,
    master_only,
)
from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop, Runner

from ..checkpoints.reading import last_whole_checkpoint, read_checkpoint
from ..errors import InputError
from ..evaluation import RatioCocoMetric
from ..evaluation.report import describe_evaluation, render_report
from ..files import replacing, write_text

_RESULTS = (
    *("epoch_*.pth", "iter_*.pth", "best*.pth", "last_checkpoint"),
    *("metrics.json", "history.json", "report.html"),
)
_POINTS_PER_CURVE = 300


@HOOKS.register_module()
class WorkDirHook(Hook):
    """Keep the config, the best weights as ``best.pth``, ``metrics.json`` and ``report.html``.

    Unless a run continues the directory's last checkpoint, it first moves the earlier run's results
    into a folder of their own.

    Args:
        key: The figure to maximise.
    """

    priority = "LOW"

    def __init__(self, key: str = "coco/bbox_mAP") -> None:
        self.key = key
        self.history: dict[str, Any] = {"losses": [], "validations": [], "best": None}
        self._losses: list[float] = []
        self._input_size = [0, 0]

    def before_train(self, runner: Runner) -> None:
        self.folder = Path(runner.work_dir)
        barrier()  # Another process may still be reading a file that is about to move.
        if is_main_process():
            self._prepare(runner)

    def validate_if_owed(self, runner: Runner) -> None:
        """Make up for a kill between a checkpoint and its validation, once all hooks are ready."""
        done = [each["iter"] for each in self.history["validations"]]
        owed = [_validation_is_due(runner) and runner.iter not in done]
        broadcast_object_list(owed)
        if owed[0]:
            runner.val_loop.run()

    @master_only
    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self._losses += [outputs["loss"].item()] if "loss" in outputs else []
        if len(self._losses) > runner.max_iters // _POINTS_PER_CURVE:
            self.history["losses"].append([runner.iter + 1, sum(self._losses) / len(self._losses)])
            self._losses.clear()

    def after_val_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        sizes = [sample.get("batch_input_shape", (0, 0)) for sample in outputs]
        self._input_size = _largest([self._input_size, *sizes])

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if all(self._input_size):
            checkpoint["meta"]["input_size"] = self._input_size
        write_text(Path(runner.work_dir, "history.json"), json.dumps(self.history))

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        self._input_size = _largest(all_gather_object(self._input_size))
        if is_main_process() and metrics and self.key in metrics and hasattr(self, "folder"):
            self._record(runner, metrics)

    def _record(self, runner: Runner, metrics: dict[str, float]) -> None:
        figures = {key: float(value) for key, value in metrics.items() if "/" in key}
        path = self.folder / "metrics.json"
        if (
            not path.exists()
            or json.loads(path.read_bytes()).get(self.key, -1) <= figures[self.key]
        ):
            meta = {"epoch": runner.epoch, "iter": runner.iter, "metrics": figures}
            runner.save_checkpoint(
                runner.work_dir,
                "best.pth",
                save_optimizer=False,
                save_param_scheduler=False,
                meta=meta,
            )
            self._write_metrics(figures)
            for metric in runner.val_evaluator.metrics:
                if isinstance(metric, RatioCocoMetric):
                    details = describe_evaluation(metric, runner.val_dataloader.dataset)
                    self.history["best"] = {"iter": runner.iter, **details}
        self.history["validations"].append({"iter": runner.iter, "figures": figures})
        title = Path(runner.cfg.filename or "run").stem
        write_text(self.folder / "report.html", render_report(title, self.history))
        write_text(self.folder / "history.json", json.dumps(self.history))

    @master_only
    def after_train(self, runner: Runner) -> None:
        self._lock.close()

    def _prepare(self, runner: Runner) -> None:
        self._lock = (self.folder / ".lock").open("w")
        try:
            # Unlike flock's, this lock is not inherited by workers that outlive a killed run.
            fcntl.lockf(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"another run is using {self.folder}; pass another --work-dir"
            ) from None
        except OSError:
            runner.logger.info("This file system has no locks; run one job per work directory.")
        for partial in self.folder.glob(".*.partial"):
            partial.unlink()
        config = self.folder / Path(runner.cfg.filename or "config.py").name
        source = (
            Path(getattr(runner, "resumed_from", None) or "").resolve() if runner.iter else None
        )
        last = last_whole_checkpoint(self.folder)
        continues = last is not None and source == last.resolve()
        if not continues:
            earlier = [path for pattern in _RESULTS for path in self.folder.glob(pattern)]
            if earlier:
                aside = self._move_aside([*earlier, *filter(Path.exists, [config])], runner)
                if source and source.parent == self.folder.resolve():
                    source = aside / source.name
                    self._copy(source)
        if source:
            self._take_over(source.parent, runner.iter, continues)
        # The checkpoint that this run resumed from will be pruned.
        anew = {"resume": False, "load_from": None} if source else {}
        write_text(config, Config(runner.cfg.to_dict() | anew).pretty_text)

    def _move_aside(self, paths: list[Path], runner: Runner) -> Path:
        aside = self.folder / f"before_{runner.timestamp}"
        while aside.exists():
            aside = aside.with_name(f"{aside.name}_")
        aside.mkdir()
        for path in paths:
            path.rename(aside / path.name)
        runner.logger.info(f"Moved the results of an earlier run to {aside}")
        return aside

    def _take_over(self, folder: Path, iteration: int, continues: bool) -> None:
        """Adopt the curves and the best weights that a run had reached at an iteration."""
        if (path := folder / "history.json").exists():
            self.history = json.loads(path.read_bytes())
            self.history["losses"] = [p for p in self.history["losses"] if p[0] <= iteration]
            self.history["validations"] = [
                v for v in self.history["validations"] if v["iter"] <= iteration
            ]
        meta = (
            read_checkpoint(folder / "best.pth")["meta"] if (folder / "best.pth").exists() else None
        )
        if meta is None or not (continues or meta.get("iter", iteration + 1) <= iteration):
            self.history["best"] = None
            return
        if not continues:
            for path in filter(Path.exists, (folder / "best.pth", folder / "metrics.json")):
                self._copy(path)
        if "metrics" in meta:  # A kill may have come between best.pth and metrics.json.
            self._write_metrics(meta["metrics"])

    def _copy(self, path: Path) -> None:
        with replacing(self.folder / path.name) as partial:
            shutil.copyfile(path, partial)

    def _write_metrics(self, figures: dict[str, float]) -> None:
        write_text(self.folder / "metrics.json", json.dumps(figures, indent=2) + "\n")


def _largest(sizes: list) -> list[int]:
    return [max(sides) for sides in zip(*sizes, strict=True)]


def _validation_is_due(runner: Runner) -> bool:
    loop = runner.train_loop
    by_epoch = isinstance(loop, EpochBasedTrainLoop)
    step, last = (runner.epoch, runner.max_epochs) if by_epoch else (runner.iter, runner.max_iters)
    is_due = step >= max(loop.val_begin, 1) and (step % loop.val_interval == 0 or step == last)
    return is_due and runner.val_loop is not None
