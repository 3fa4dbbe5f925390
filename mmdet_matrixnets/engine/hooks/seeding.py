"""Seed each training step by its number."""

from typing import Any

import torch
from mmdet.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.runner import IterBasedTrainLoop, Runner

from ...compat.skipped_batches import restart_batches
from ..seeding import SeededBatchSampler, seed_generators


@HOOKS.register_module()
class SeedingHook(Hook):
    """Keep the sampler at the run's step, and seed what the model draws, such as sampled RoIs."""

    priority = "VERY_HIGH"

    def before_train(self, runner: Runner) -> None:
        batches = runner.train_dataloader.batch_sampler
        if runner.iter and isinstance(batches, SeededBatchSampler):
            batches.resume(runner.seed, runner.iter)
            if isinstance(runner.train_loop, IterBasedTrainLoop):
                restart_batches(runner.train_loop)

    def before_train_epoch(self, runner: Runner) -> None:
        if isinstance(batches := runner.train_dataloader.batch_sampler, SeededBatchSampler):
            batches.step = runner.iter

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        seed_generators(runner.seed, runner.rank, runner.iter, 1)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(torch.initial_seed())
