"""Prepare the model for validation and testing."""

from mmdet.registry import HOOKS
from mmengine.hooks import EMAHook, Hook
from mmengine.runner import Runner

from ...models.speedups import decode_in_fp32, prepare_for_inference


@HOOKS.register_module()
class InferenceHook(Hook):
    """Decode boxes in fp32 under mixed precision, and fold the norms of a model that only tests."""

    priority = "LOWEST"

    def __init__(self) -> None:
        self._has_trained = False

    def before_train(self, runner: Runner) -> None:
        self._has_trained = True
        if getattr(runner.val_loop, "fp16", False):
            decode_in_fp32(runner.model)

    def before_test_epoch(self, runner: Runner) -> None:
        # Folding removes parameters, which both an optimiser and EMAHook would miss.
        if self._has_trained or any(isinstance(hook, EMAHook) for hook in runner.hooks):
            decode_in_fp32(runner.model)
        else:
            prepare_for_inference(runner.model)
