"""Stop a run that has diverged, while its last checkpoint is still good."""

from typing import Any

from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ...errors import DivergenceError, printable


@HOOKS.register_module()
class DivergenceHook(Hook):
    """Stop at the first loss that is not finite, and never save weights that are not."""

    priority = "HIGHEST"

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if "loss" in outputs and not outputs["loss"].isfinite():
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
