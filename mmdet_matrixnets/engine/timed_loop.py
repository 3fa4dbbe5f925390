"""A training loop that fits its whole schedule into a given time."""

import math
import time
from collections.abc import Sequence
from typing import Any

from mmdet.registry import LOOPS
from mmengine.dist import broadcast_object_list
from mmengine.runner import IterBasedTrainLoop
from torch.nn.modules.batchnorm import _BatchNorm

_STEPS_PER_ESTIMATE = 10
# For starting Python, and for the last checkpoint and report.
_OVERHEAD_SECONDS = 8
_VALIDATION_SHARE = 0.12
# Frozen norms no longer absorb a change in the weights' size, so a full rate would diverge.
_FROZEN_FROM, _FROZEN_RATE = 0.8, 0.2
TIMED_STATE = "timed_loop"


@LOOPS.register_module()
class TimedTrainLoop(IterBasedTrainLoop):
    """Train for ``max_iters`` steps or, if that comes first, until ``minutes`` have passed.

    The number of steps is estimated again as the run goes, and the learning rate follows it: it
    warms up, stays flat, and falls linearly to zero. So the config needs no ``param_scheduler``.
    A resumed run has the time that was left at its checkpoint.

    Args:
        minutes: The time for the whole run, validation included, or None for no limit.
        val_at: The shares of the run after which to validate, as long as that takes little of the
            time. The last step is always validated.
        val_steps: About how many training steps one validation lasts, until one has been timed.
        warm_up: The steps in which the learning rate rises, if the run has ten times as many.
        decay_from: The share of the run after which it falls.
        freeze_norms: Let BatchNorm use its running statistics in the last part of the run. Those
            of a tiny batch tell the model how long an object is, and testing lacks that hint.
    """

    def __init__(
        self,
        runner: Any,
        dataloader: Any,
        max_iters: int,
        minutes: float | None = None,
        val_at: Sequence[float] = (0.5, 0.8),
        val_steps: float = 0,
        warm_up: int = 100,
        decay_from: float = 0.4,
        freeze_norms: bool = False,
        val_interval: int | None = None,
    ) -> None:
        super().__init__(runner, dataloader, max_iters, val_interval=val_interval or 10**9)
        self.minutes = minutes
        self.val_at = sorted(val_at)
        self.val_steps = val_steps
        self.warm_up = warm_up
        self.decay_from = decay_from
        self.freeze_norms = freeze_norms
        self._limit = max_iters
        self._state: dict[str, Any] = {"spent": 0.0, "step": None, "validation": None}
        self._began = 0.0
        self._timed_from: tuple[int, float] | None = None

    def run(self) -> None:
        info = self.runner.message_hub.runtime_info
        if self.iter and TIMED_STATE in info:
            self._state = dict(info[TIMED_STATE])
            self._max_iters = max(self._state["length"], self.iter)
        else:
            self._state["rates"] = [group["lr"] for group in self._groups]
        self._began = self.runner.began - self._state["spent"]
        super().run()

    def run_iter(self, data_batch: Any) -> None:
        if self.minutes and self.iter % _STEPS_PER_ESTIMATE == 0:
            self._estimate_length(60 * self.minutes)
        done, length = self.iter + 1, self._max_iters
        rising = done / min(self.warm_up, length / 10)
        falling = (length - self.iter) / length / (1 - self.decay_from)
        is_frozen = self.freeze_norms and self.iter >= _FROZEN_FROM * length
        share = min(rising, 1, falling) * (_FROZEN_RATE if is_frozen else 1)
        for group, rate in zip(self._groups, self._state["rates"], strict=True):
            group["lr"] = rate * share
        self._state.update(
            spent=time.monotonic() - self._began, length=length, minutes=self.minutes
        )
        self.runner.message_hub.update_info(TIMED_STATE, self._state)
        if is_frozen:
            for module in self.runner.model.modules():
                if isinstance(module, _BatchNorm):
                    module.eval()
        super().run_iter(data_batch)
        if self.runner.val_loop is not None and self._validation_is_due():
            began = time.monotonic()
            self.runner.val_loop.run()
            self._state["validation"] = time.monotonic() - began
            self._timed_from = None

    @property
    def _groups(self) -> list[dict]:
        return self.runner.optim_wrapper.optimizer.param_groups

    def _validation_is_due(self) -> bool:
        passed = sum(self.iter >= share * self._max_iters for share in self.val_at)
        if passed <= self._state.get("passed", 0) or self.iter == self._max_iters:
            return False
        self._state["passed"] = passed
        return passed <= self._state.get("affordable", passed) and self.iter % self.val_interval > 0

    def _estimate_length(self, seconds: float) -> None:
        """Set the number of steps by the recent speed of the first process."""
        now, state, earlier = time.monotonic(), self._state, self._timed_from
        self._timed_from = (self.iter, now)
        if earlier is None:
            return
        step = (now - earlier[1]) / (self.iter - earlier[0])
        # The first steps compile kernels and fill caches, and so are soon forgotten.
        weight = max(0.05, 2 * _STEPS_PER_ESTIMATE / max(self.iter, 2 * _STEPS_PER_ESTIMATE))
        state["step"] = (
            step if state["step"] is None else (1 - weight) * state["step"] + weight * step
        )
        validation = state["validation"] or self.val_steps * state["step"]
        affordable = min(
            int(_VALIDATION_SHARE * seconds / (validation + 1e-3)) - 1, len(self.val_at)
        )
        coming = 1 + max(affordable - state.get("passed", 0), 0)
        left = seconds - _OVERHEAD_SECONDS - (now - self._began) - coming * validation
        length = min(self.iter + max(math.floor(left / state["step"]), 1), self._limit)
        agreed = [length, affordable]
        broadcast_object_list(agreed)
        self._max_iters, state["affordable"] = agreed
