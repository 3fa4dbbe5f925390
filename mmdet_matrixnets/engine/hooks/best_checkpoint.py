"""Keep the weights that validate best."""

import math
from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import master_only
from mmengine.hooks import Hook

from ...checkpoints.reading import read_checkpoint
from ..work_dir import BEST, METRICS
from .history import figures_of
from .report import describe_loop


@HOOKS.register_module()
class BestCheckpointHook(Hook):
    """Write ``best.pth`` and ``metrics.json`` after each validation that is the best so far.

    Args:
        key: The figure to maximise. By default it is the box AP, or else the mask AP, or else the
            evaluator's first figure.
    """

    priority = "LOW"

    def __init__(self, key: str | None = None) -> None:
        self.key = key
        self._best: dict[str, float] | None = None

    @master_only
    def before_train(self, runner: Any) -> None:
        self._best = {}
        if not (runner.resumed_from and (path := runner.resumed_from.with_name(BEST)).exists()):
            return
        meta = read_checkpoint(path)["meta"]
        if path.parent != runner.out.root.resolve():
            if meta.get("iter", math.inf) > runner.iter:
                return
            runner.out.copy_in(path)
        if "metrics" in meta:  # A kill may have come between best.pth and metrics.json.
            self._best = meta["metrics"]
            runner.out.write_json(METRICS, self._best, indent=2)

    def after_val_epoch(self, runner: Any, metrics: dict | None = None) -> None:
        if self._best is None or not (figures := figures_of(metrics)):
            return
        known = (key for key in ("coco/bbox_mAP", "coco/segm_mAP") if key in figures)
        key = self.key or next(known, next(iter(figures)))
        if key not in figures or figures[key] < self._best.get(key, -math.inf):
            return
        evaluation = describe_loop(runner.val_loop, runner.train_dataloader.dataset)
        meta = {"epoch": runner.epoch, "iter": runner.iter, "metrics": figures}
        if evaluation and evaluation.get("score_thr") is not None:
            meta["score_thr"] = evaluation["score_thr"]
        runner.save_checkpoint(
            runner.work_dir, BEST, save_optimizer=False, save_param_scheduler=False, meta=meta
        )
        self._best = figures
        runner.out.write_json(METRICS, figures, indent=2)
        runner.history["best"] = evaluation and {"iter": runner.iter, **evaluation}
