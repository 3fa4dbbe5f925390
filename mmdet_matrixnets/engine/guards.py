"""Hooks that keep a run's last good checkpoint."""

from pathlib import Path
from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import is_main_process
from mmengine.hooks import CheckpointHook, Hook
from mmengine.runner import Runner

from ..checkpoints.reading import numbered_checkpoints
from ..errors import DivergenceError, printable


@HOOKS.register_module()
class FiniteLossHook(Hook):
    """Stop at the first loss that is not finite, before anything is saved."""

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


@HOOKS.register_module()
class PruningCheckpointHook(CheckpointHook):
    """``CheckpointHook`` that deletes old checkpoints only once the new one is whole."""

    def __init__(self, max_keep_ckpts: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.keep = max_keep_ckpts

    def _save_checkpoint(self, runner: Runner) -> None:
        super()._save_checkpoint(runner)
        if self.keep > 0 and is_main_process():
            step = runner.epoch + 1 if self.by_epoch else runner.iter + 1
            saved = numbered_checkpoints(Path(self.out_dir), self.filename_tmpl)
            for path in [path for number, path in saved.items() if number <= step][: -self.keep]:
                path.unlink()
