"""Prepare the model for validation and testing."""

from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import EMAHook, Hook
from mmengine.runner import Runner

from ...checkpoints.fit_check import unwrap
from ...evaluation import RatioCocoMetric
from ...models.roi_heads.box_masks import keep_masks_in_boxes
from ...models.speedups import decode_in_fp32, prepare_for_inference


@HOOKS.register_module()
class InferenceHook(Hook):
    """Decode in fp32 under mixed precision, keep masks small, and fold norms for a test."""

    priority = "LOWEST"

    def __init__(self) -> None:
        self._has_trained = False

    def before_train(self, runner: Runner) -> None:
        self._has_trained = True
        if getattr(runner.val_loop, "fp16", False):
            decode_in_fp32(runner.model)

    def before_val(self, runner: Runner) -> None:
        _keep_masks_small(runner, runner.val_evaluator)

    def before_test_epoch(self, runner: Runner) -> None:
        _keep_masks_small(runner, runner.test_evaluator)
        # Folding removes parameters, which both an optimiser and EMAHook would miss.
        if self._has_trained or any(isinstance(hook, EMAHook) for hook in runner.hooks):
            decode_in_fp32(runner.model)
        else:
            prepare_for_inference(runner.model)


def _keep_masks_small(runner: Runner, evaluator: Any) -> None:
    """MMDetection's metrics and pictures need masks of full size."""
    is_ours = all(isinstance(metric, RatioCocoMetric) for metric in evaluator.metrics)
    draws = any(getattr(hook, "draw", False) for hook in runner.hooks)
    if is_ours and not draws:
        keep_masks_in_boxes(unwrap(runner.model))
