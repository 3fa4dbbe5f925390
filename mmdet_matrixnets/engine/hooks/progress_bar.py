"""Show a training run on a terminal."""

import logging
import sys
from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import master_only
from mmengine.hooks import Hook

from ...progress import ProgressBar

_FORMAT = "{percentage:3.0f}%|{bar}| step {n:,}/{total:,}, {remaining} left{postfix}"
_SMOOTHING = 0.05


@HOOKS.register_module()
class ProgressBarHook(Hook):
    """In a terminal or a notebook, draw one bar in place of the lines that go to the log file."""

    priority = "LOW"

    def __init__(self) -> None:
        self._bar: ProgressBar | None = None
        self._loss: float | None = None

    @master_only
    def before_train_epoch(self, runner: Any) -> None:
        if self._bar is not None or not (sys.stdout.isatty() or "ipykernel" in sys.modules):
            return
        self._bar = ProgressBar(
            total=runner.max_iters,
            initial=runner.iter,
            file=sys.stdout,
            bar_format=_FORMAT,
            dynamic_ncols=True,
            smoothing=0,  # The mean since the start includes the validations.
        )
        for handler in runner.logger.handlers:
            if not isinstance(handler, logging.FileHandler):
                handler.addFilter(self._is_shown)

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if self._bar is not None:
            loss = outputs["loss"].item() if "loss" in outputs else self._loss or 0.0
            mean = loss if self._loss is None else self._loss
            self._loss = mean + _SMOOTHING * (loss - mean)
            self._describe(runner, self._bar)
            self._bar.total = runner.max_iters  # A run that is timed revises it.
            self._bar.update()

    def before_val_epoch(self, runner: Any) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(f"{self._bar.postfix}, validating")

    def after_val(self, runner: Any) -> None:
        if self._bar is not None:
            self._describe(runner, self._bar)
            self._bar.refresh()

    def after_run(self, runner: Any) -> None:
        self.close()

    def close(self) -> None:
        """End the bar's line, so that a message can follow."""
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _describe(self, runner: Any, bar: ProgressBar) -> None:
        figures = (each["figures"] for each in runner.history["validations"])
        scores = [each.get("coco/bbox_mAP", each.get("coco/segm_mAP", 0)) for each in figures]
        best = f"{100 * max(scores):.1f}" if scores else "-"
        bar.set_postfix_str(f"loss {self._loss or 0:.3f}, best AP {best}", refresh=False)

    def _is_shown(self, record: logging.LogRecord) -> bool:
        if self._bar is not None and record.levelno >= logging.WARNING:
            self._bar.clear()
        return self._bar is None or record.levelno >= logging.WARNING
