"""What a model costs, other than the time of a whole call."""

import copy
import itertools
import statistics
import time

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.comparison.workloads import Call, inference


def stage_shares(model: nn.Module, call: Call, rounds: int = 3) -> list[float]:
    """Return the shares of a call's time up to the end of the backbone, in the neck, and after."""
    marks: list[float] = []

    def mark(*_: object) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        marks.append(time.perf_counter())

    hooks = [part.register_forward_hook(mark) for part in (model.backbone, model.neck)]
    shares = []
    for _ in range(rounds):
        marks.clear()
        mark()
        call()
        mark()
        shares.append([(b - a) / (marks[-1] - marks[0]) for a, b in itertools.pairwise(marks)])
    for hook in hooks:
        hook.remove()
    return [statistics.median(stage) for stage in zip(*shares, strict=True)]


def peak_memory(model: nn.Module, step: Call) -> int:
    """Return the bytes of the weights, and of all that a step allocates, at their peak.

    The step must have run before, so that the optimiser's state does not count.
    """
    weights = sum(parameter.nbytes for parameter in model.parameters())
    if next(model.parameters()).is_cuda:
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return weights + torch.cuda.max_memory_allocated() - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        step()
    events = [e for e in profiler.profiler.kineto_results.events() if e.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return weights + max(itertools.accumulate(event.nbytes() for event in events))


def operations(model: nn.Module, batch: dict) -> int:
    """Count the floating-point operations that an inference performs; a multiply-add is two."""
    linear = {torch.ops.mkldnn._linear_pointwise: lambda x, w, *_, **__: 2 * x.numel() * w[0]}
    with FlopCounterMode(display=False, custom_mapping=linear) as counter:
        inference(copy.deepcopy(model).requires_grad_(False), batch)()
    return counter.get_total_flops()
