"""Make up for a validation that a killed run missed."""

from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import broadcast_object_list
from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop


@HOOKS.register_module()
class OwedValidationHook(Hook):
    """Validate on resuming, if the run ended between a checkpoint and its validation."""

    priority = "LOWEST"  # Every other hook has to be ready.

    def before_train(self, runner: Any) -> None:
        if not runner.iter or runner.val_loop is None:
            return
        loop = runner.train_loop
        by_epoch = isinstance(loop, EpochBasedTrainLoop)
        step, last = (loop.epoch, loop.max_epochs) if by_epoch else (loop.iter, loop.max_iters)
        is_due = step >= loop.val_begin and (step % loop.val_interval == 0 or step == last)
        done = [each["iter"] for each in runner.history["validations"]]
        owed = [is_due and runner.iter not in done]
        broadcast_object_list(owed)
        if owed[0]:
            runner.val_loop.run()
