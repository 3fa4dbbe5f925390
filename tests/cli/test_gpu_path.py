"""What a run does for the sake of a GPU, as far as a CPU can show it."""

import contextlib
import functools
import json
import math
from datetime import timedelta

import pytest
import torch
from mmengine.optim import AmpOptimWrapper
from mmengine.optim.optimizer import amp_optimizer_wrapper
from support import SMALL, quick_settings
from torch.testing import assert_close

from mmdet_matrixnets import train
from mmdet_matrixnets.compat import precision
from mmdet_matrixnets.engine import joining
from mmdet_matrixnets.engine import runner as runner_module
from mmdet_matrixnets.engine.amp import adapt_wrapper
from mmdet_matrixnets.errors import DivergenceError
from mmdet_matrixnets.recipes.options import TrainingOptions
from mmdet_matrixnets.recipes.plan import open_runner
from mmdet_matrixnets.recipes.training import plan_training

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="these stand in for a GPU")


@pytest.mark.parametrize(
    ("has_bf16", "has_compiled_mmcv", "asked", "wrapper"),
    [
        (True, False, {}, "Bf16OptimWrapper"),
        (True, False, {"dtype": "float16"}, "AmpOptimWrapper"),
        (True, True, {}, "AmpOptimWrapper"),
        (False, False, {}, "AmpOptimWrapper"),
    ],
)
def test_a_gpu_scales_only_fp16_losses(has_bf16, has_compiled_mmcv, asked, wrapper, monkeypatch):
    assert not precision._has_compiled_mmcv()
    monkeypatch.setattr(precision, "_has_compiled_mmcv", lambda: has_compiled_mmcv)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    # PyTorch counts emulation unless it is told not to.
    monkeypatch.setattr(
        torch.cuda,
        "is_bf16_supported",
        lambda including_emulation=True: including_emulation or has_bf16,
    )
    config = adapt_wrapper({"type": "AmpOptimWrapper", "loss_scale": "dynamic", **asked}, "cuda")
    assert (config["type"], "loss_scale" in config) == (wrapper, wrapper == "AmpOptimWrapper")


def test_merged_groups_train_as_single_ones_do_and_both_resume(scenes, tmp_path, monkeypatch):
    def run(name, **options):
        changes = quick_settings(SMALL) | {"default_hooks.checkpoint.interval": 1}
        train(
            SMALL, data=scenes, work_dir=tmp_path / name, epochs=2, cfg_options=changes, **options
        )
        state = torch.load(tmp_path / name / "epoch_2.pth")
        return len(state["optimizer"]["param_groups"]), state["state_dict"]

    with monkeypatch.context() as patch:  # These are MMEngine's groups, and those of format 1.
        patch.setattr(runner_module, "merge_equal_groups", lambda optimizer: None)
        singles, expected = run("single")
    assert singles > 50
    for name, source, groups in [("merged", None, 2), ("a", "merged", 2), ("b", "single", singles)]:
        count, weights = run(name, resume=bool(source) and tmp_path / source / "epoch_1.pth")
        assert count == groups
        assert_close(weights, expected)


@pytest.fixture
def train_with_overflows(scenes, tmp_path, monkeypatch):
    """Train under a real loss scaler, with infinite activations at some steps."""
    monkeypatch.setattr(amp_optimizer_wrapper, "is_cuda_available", lambda: True)
    scaler = functools.partial(torch.amp.GradScaler, "cpu")
    monkeypatch.setattr(amp_optimizer_wrapper, "GradScaler", scaler)
    monkeypatch.delattr(AmpOptimWrapper, "optim_context")  # Not every CPU has half precision.

    def run(steps, epochs):
        changes = quick_settings(SMALL) | {"train_dataloader.batch_size": 2}
        shared = {"config": SMALL, "data": scenes, "work_dir": tmp_path, "cfg_options": changes}
        with open_runner(plan_training(TrainingOptions(epochs=epochs, **shared))) as runner:
            optimizer = torch.optim.AdamW(runner.model.parameters())
            runner.optim_wrapper = AmpOptimWrapper(loss_scale=1.0, optimizer=optimizer)
            runner.model.backbone.conv1.register_forward_hook(
                lambda conv, _, x: x * math.inf if conv.training and runner.iter in steps else x
            )
            runner.train()
        return torch.load(tmp_path / f"epoch_{epochs}.pth")

    return run


def test_a_step_that_the_scaler_skips_leaves_no_trace(train_with_overflows, tmp_path):
    state = train_with_overflows({0, 2}, epochs=1)
    assert all(value.isfinite().all() for value in state["state_dict"].values())
    assert {int(each["step"]) for each in state["optimizer"]["state"].values()} == {2}
    losses = json.loads((tmp_path / "history.json").read_text())["losses"]
    assert [step for step, loss in losses if math.isfinite(loss)] == [2, 4]


def test_a_run_whose_every_step_is_skipped_ends(train_with_overflows):
    with pytest.raises(DivergenceError, match="iteration 18"):
        train_with_overflows(range(1, 99), epochs=5)


def test_ranks_wait_long_for_the_first_and_then_no_longer_than_asked(monkeypatch):
    def timeout():
        return torch.distributed.group.WORLD._get_backend(torch.device("cpu")).options._timeout

    alone = {"store": torch.distributed.HashStore(), "rank": 0, "world_size": 1}
    start, seen = functools.partial(torch.distributed.init_process_group, **alone), []
    monkeypatch.setattr(torch.distributed, "init_process_group", start)
    monkeypatch.setattr(joining, "barrier", lambda: seen.append(timeout()))
    joining.join_processes("pytorch", {"backend": "nccl", "timeout": 5})
    seen.append(timeout())
    torch.distributed.destroy_process_group()
    assert seen == [timedelta(days=1), timedelta(seconds=5)]
