"""Stretch a config's schedule, and scale it to a data set and to the number of processes."""

import math

from mmengine.config import Config

from ..config import nested_dicts

_COCO_IMAGES = 118_287
# Heads that start from nothing need about this many steps, however few the images.
_MIN_ITERATIONS = 1000
_MAX_EPOCHS = 300
_MIN_ITERATIONS_PER_CHECKPOINT = 100
_VALIDATIONS = 5


class Schedule:
    """Edits a config in place. Lengths are in the loop's unit: epochs, or iterations.

    Args:
        final: The config as the user's overrides will leave it. It is only read.
    """

    def __init__(self, cfg: Config, final: Config, images: int, processes: int) -> None:
        self.cfg = cfg
        self.final = final
        self.images = images
        self.batch_size = final.train_dataloader.batch_size * processes
        self.by_epoch = "max_epochs" in cfg.train_cfg
        self.key = "max_epochs" if self.by_epoch else "max_iters"
        self.iterations_per_unit = math.ceil(images / self.batch_size) if self.by_epoch else 1

    @property
    def length(self) -> int:
        return self.cfg.train_cfg[self.key]

    @property
    def iterations(self) -> int:
        return self.length * self.iterations_per_unit

    def length_of(self, epochs: float) -> int:
        return math.ceil(epochs if self.by_epoch else epochs * self.images / self.batch_size)

    def length_for_data(self) -> int:
        """As many epochs as the config would run on COCO, and more if that is too few steps."""
        planned = self.final.get("auto_scale_lr", {}).get("base_batch_size", self.batch_size)
        epochs = self.length if self.by_epoch else self.length * planned / _COCO_IMAGES
        enough = math.ceil(_MIN_ITERATIONS / self.iterations_per_unit)
        return max(self.length_of(epochs), min(enough, self.length_of(_MAX_EPOCHS)))

    def stretch(self, length: int) -> None:
        """Stretch the loop and what is counted in its unit. A warm-up is only ever shortened."""
        loop, factor = self.cfg.train_cfg, length / self.length
        loop[self.key] = length

        def scaled(steps: int) -> int:
            return max(round(steps * factor), 1) if steps else 0

        if not self.by_epoch and "val_interval" in loop:
            loop.val_interval = max(scaled(loop.val_interval), self.length_of(1))
        if loop.get("dynamic_intervals"):
            loop.dynamic_intervals = [(scaled(at), every) for at, every in loop.dynamic_intervals]
        for hook in self.cfg.get("custom_hooks") or []:
            for name in hook.keys() & {"switch_epoch", "num_last_epochs"}:
                hook[name] = scaled(hook[name])
        for scheduler in nested_dicts(self.cfg.get("param_scheduler")):
            in_epochs, begin = scheduler.get("by_epoch", True), scheduler.get("begin", 0)
            if (
                scheduler["type"] == "LinearLR"
                and not in_epochs
                and not begin
                and "end" in scheduler
            ):
                # A ramp of one step would stay at its start for good.
                scheduler["end"] = max(min(scheduler["end"], self.iterations // 10), 2)
            elif in_epochs == self.by_epoch:
                for name in scheduler.keys() & {"begin", "end", "T_max"}:
                    scheduler[name] = scaled(scheduler[name])
                if "end" in scheduler:
                    scheduler["end"] = max(scheduler["end"], scaled(begin) + 1)
                if "milestones" in scheduler:
                    scheduler["milestones"] = [scaled(step) for step in scheduler["milestones"]]

    def space_out(self) -> None:
        """Validate five times or so, save at least as often, and neither after every few steps."""
        least = math.ceil(_MIN_ITERATIONS_PER_CHECKPOINT / self.iterations_per_unit)
        interval = max(math.ceil(self.length / _VALIDATIONS), least)
        self.cfg.train_cfg.val_interval = interval
        saving = self.cfg.default_hooks.get("checkpoint")
        if saving and saving.get("by_epoch", True) == self.by_epoch:
            saving.interval = min(max(saving.get("interval", 1), least), interval)

    def scale_learning_rate(self) -> None:
        """Follow the total batch: in proportion for SGD, and by its root for the others."""
        scaling = self.final.get("auto_scale_lr", {})
        if "base_batch_size" in scaling and not scaling.get("enable"):
            ratio = self.batch_size / scaling["base_batch_size"]
            is_sgd = self.final.optim_wrapper.optimizer.type == "SGD"
            self.cfg.optim_wrapper.optimizer.lr *= ratio if is_sgd else math.sqrt(ratio)
            self.cfg.auto_scale_lr = {**scaling, "base_batch_size": self.batch_size}

    def describe(self, given_lr: float | None) -> str:
        lr = self.cfg.optim_wrapper.optimizer.lr if given_lr is None else given_lr
        epochs = self.length if self.by_epoch else self.length * self.batch_size / self.images
        return (
            f"Schedule: {epochs:,.0f} epoch{'s' * (round(epochs) != 1)}, {self.iterations:,} steps "
            f"of {self.batch_size} images, learning rate {lr:.3g}. "
            "--epochs sets another length."
        )
