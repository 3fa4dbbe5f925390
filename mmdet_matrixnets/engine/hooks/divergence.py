"""Stop a run that has diverged, while its last checkpoint is still good."""

from typing import Any

import torch
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from ...errors import DivergenceError, printable

# Each skipped step halves the loss scale. The default of 65,536 is 1 after this many.
_MAX_SKIPPED_STEPS = 16


@HOOKS.register_module()
class DivergenceHook(Hook):
    """Stop at the first loss that is not finite, and never save weights that are not.

    Under fp16, a batch can overflow in a healthy run, and the loss scaler then skips its step. Such
    a run stops only when that happens many times in a row.
    """

    priority = "HIGHEST"

    def __init__(self) -> None:
        self._allowed = self._skipped = 0
        self._statistics: list[Tensor] = []
        self._copies: list[Tensor] = []

    def before_train(self, runner: Runner) -> None:
        scaler = getattr(runner.optim_wrapper, "loss_scaler", None)
        if scaler is not None and scaler.is_enabled():
            self._allowed = _MAX_SKIPPED_STEPS
            norms = (each for each in runner.model.modules() if isinstance(each, _BatchNorm))
            self._statistics = [x for norm in norms for x in norm.buffers() if x.ndim]
            self._copies = [x.clone() for x in self._statistics]

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if self._statistics:
            torch._foreach_copy_(self._copies, self._statistics)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if "loss" not in outputs or outputs["loss"].isfinite():
            self._skipped = 0
        elif self._skipped < self._allowed:
            self._skipped += 1
            if self._statistics:  # The scaler protects the weights, but not the norms' statistics.
                torch._foreach_copy_(self._statistics, self._copies)
            del outputs["loss"]  # Later hooks would spoil their means with it.
        else:
            parts = ", ".join(
                f"{k}={float(v.detach()):.4g}" for k, v in outputs.items() if "loss" in k
            )
            images = ", ".join(printable(s.get("img_path")) for s in data_batch["data_samples"])
            raise DivergenceError(
                f"the loss is not finite at iteration {runner.iter + 1} ({parts}), on {images}. "
                "The last checkpoint is untouched. Check those images' labels, or train with a "
                "lower optim_wrapper.optimizer.lr."
            )

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        # Finite losses can have gradients that are not, in this process or in another.
        if not all(parameter.isfinite().all() for parameter in runner.model.parameters()):
            raise DivergenceError(
                f"the weights are not finite after iteration {runner.iter}. The last checkpoint is "
                "untouched. Train with a lower optim_wrapper.optimizer.lr."
            )
