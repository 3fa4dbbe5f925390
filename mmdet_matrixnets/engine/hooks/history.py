"""Record a run's curves."""

import json
from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import master_only
from mmengine.hooks import Hook

from ..work_dir import BEST, HISTORY, holds_run

_POINTS_PER_CURVE = 300


def figures_of(metrics: dict | None) -> dict[str, float]:
    """Return an evaluation's figures, without the timings that the log adds to them."""
    return {key: float(value) for key, value in (metrics or {}).items() if "/" in key}


@HOOKS.register_module()
class HistoryHook(Hook):
    """Keep the losses and the validations in ``history.json``, and carry them over a resume."""

    priority = "LOW"

    def __init__(self) -> None:
        self._losses: list[float] = []
        self._is_training = False

    @master_only
    def before_train(self, runner: Any) -> None:
        self._is_training = True
        if runner.resumed_from and holds_run(folder := runner.resumed_from.parent):
            earlier = json.loads((folder / HISTORY).read_bytes())
            runner.history.update(
                losses=[point for point in earlier["losses"] if point[0] <= runner.iter],
                validations=[v for v in earlier["validations"] if v["iter"] <= runner.iter],
                best=earlier["best"] if (runner.out.root / BEST).exists() else None,
            )
        runner.out.write_json(HISTORY, runner.history)

    @master_only
    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self._losses += [outputs["loss"].item()] if "loss" in outputs else []
        if len(self._losses) > runner.max_iters // _POINTS_PER_CURVE:
            mean = sum(self._losses) / len(self._losses)
            runner.history["losses"].append([runner.iter + 1, mean])
            self._losses.clear()

    def before_save_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        if self._is_training:
            runner.out.write_json(HISTORY, runner.history)

    def after_val_epoch(self, runner: Any, metrics: dict | None = None) -> None:
        if self._is_training:
            validation = {"iter": runner.iter, "figures": figures_of(metrics)}
            runner.history["validations"].append(validation)
            runner.out.write_json(HISTORY, runner.history)
