"""Write the report of a training run or a test."""

from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import master_only
from mmengine.hooks import Hook

from ...datasets.scaling import Scaling
from ...evaluation import RatioCocoMetric
from ...evaluation.page import render_report
from ...evaluation.report import describe_evaluation
from ...evaluation.review import review_csv
from ..work_dir import METRICS, REPORT, REVIEW, WorkDir, holds_run
from .history import figures_of


def describe_loop(
    loop: Any, training_set: Any = None, score_thr: float | None = None
) -> dict | None:
    """Return what the report shows of a loop's latest evaluation, if its metric keeps that."""
    dataset = loop.dataloader.dataset
    steps = getattr(getattr(dataset, "pipeline", None), "transforms", ())
    scaling = next(filter(None, map(Scaling.of_transform, steps)), None)
    for metric in loop.evaluator.metrics:
        if isinstance(metric, RatioCocoMetric) and metric.scores:
            return describe_evaluation(metric, dataset, training_set, score_thr, scaling=scaling)
    return None


@HOOKS.register_module()
class ReportHook(Hook):
    """Write ``report.html`` and ``review.csv``, and after a test ``metrics.json`` too."""

    priority = "LOW"

    def __init__(self) -> None:
        self._score_thr: float | None = None

    def after_val_epoch(self, runner: Any, metrics: dict | None = None) -> None:
        if runner.history["validations"]:
            _write_report(runner, runner.out, runner.history)

    def after_load_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        self._score_thr = checkpoint["meta"].get("score_thr")

    @master_only
    def before_test(self, runner: Any) -> None:
        if not all(getattr(m, "format_only", False) for m in runner.test_evaluator.metrics):
            self._test_out(runner).require_free([METRICS, REPORT, REVIEW])

    @master_only
    def after_test_epoch(self, runner: Any, metrics: dict | None = None) -> None:
        if not (figures := figures_of(metrics)):
            return
        out = self._test_out(runner)
        out.write_json(METRICS, figures, indent=2)
        if evaluation := describe_loop(runner.test_loop, score_thr=self._score_thr):
            history = {"losses": [], "validations": [], "best": {"iter": None, **evaluation}}
            _write_report(runner, out, history)
        runner.logger.info(f"The figures and the report are in {out.root}")

    def _test_out(self, runner: Any) -> WorkDir:
        root = runner.out.root
        return WorkDir(root / "test") if holds_run(root) else runner.out


def _write_report(runner: Any, out: WorkDir, history: dict) -> None:
    title = Path(runner.cfg.filename or "run").stem
    out.write_text(REPORT, render_report(title, history))
    # Someone may be working through the list, and have saved it with notes of their own.
    if history["best"] and out.is_free(REVIEW):
        out.write_text(REVIEW, review_csv(history["best"]))
