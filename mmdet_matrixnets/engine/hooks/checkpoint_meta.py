"""Complete each checkpoint's description."""

from typing import Any

from mmdet.registry import HOOKS
from mmengine.dist import all_gather_object
from mmengine.hooks import Hook
from mmengine.runner import Runner

from ...checkpoints.fit_check import describe_layout
from ...checkpoints.writing import make_plain, make_shareable


@HOOKS.register_module()
class CheckpointMetaHook(Hook):
    """Add the layout, the scale and the input size, and remove what is unsafe to load or share."""

    priority = "LOWEST"

    def __init__(self) -> None:
        self._input_size = [0, 0]

    def after_val_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        sizes = [sample.get("batch_input_shape", (0, 0)) for sample in outputs]
        self._input_size = _largest([self._input_size, *sizes])
        if self.end_of_epoch(runner.val_dataloader, batch_idx):
            self._input_size = _largest(all_gather_object(self._input_size))

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        meta = checkpoint["meta"]
        meta["layout"] = describe_layout(runner.model)
        if runner.cfg.get("image_scale"):
            meta["scale"] = runner.cfg.image_scale
        if all(self._input_size):
            meta["input_size"] = self._input_size
        if "metrics" in meta:  # This is best.pth, the file that people pass on.
            make_shareable(checkpoint, runner.cfg)
        make_plain(checkpoint)


def _largest(sizes: list) -> list[int]:
    return [max(sides) for sides in zip(*sizes, strict=True)]
