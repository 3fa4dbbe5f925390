"""Learn from one small input which steps a network takes."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

type Network = Callable[[Tensor], Sequence[Tensor]]

# The functions between modules that do the same on maps of any size.
_SIZE_AGNOSTIC = frozenset(
    {"add", "add_", "mul", "relu", "contiguous", "float", "to"}
    | {"avg_pool2d", "max_pool2d", "pixel_shuffle"}
)


class Step(NamedTuple):
    """A block of the network, or a function between blocks. Maps are known by their numbers.

    Attributes:
        call: Computes the output from the inputs, which it leaves unchanged.
        samples: The inputs that it was given in the recording.
        window: The side in pixels, if the block divides its input into windows by itself.
    """

    call: Callable[..., Tensor]
    inputs: list[int]
    output: int
    samples: list[Tensor]
    window: int | None


def record(model: nn.Module, network: Network, sample: Tensor) -> tuple[list[Step], list[int]]:
    """Return the steps that lead from map 0 to a network's outputs, and the outputs' numbers.

    A block is an outermost module of ``model``, other than a ``Sequential``, that turns one map
    into another. There are no steps if anything but blocks and a few functions is needed.
    """
    recorder = _Recorder(sample)
    with ExitStack() as stack:
        for module in model.modules():
            if not isinstance(module, nn.Sequential):
                stack.enter_context(module.register_forward_pre_hook(recorder.enter, prepend=True))
                stack.enter_context(module.register_forward_hook(recorder.leave, with_kwargs=True))
        with recorder:
            maps = network(sample)
    outputs = [recorder.number(x) for x in maps]
    needed, steps = set(outputs), []
    for step in reversed(recorder.steps):
        if step.output in needed:
            needed = needed - {step.output} | set(step.inputs)
            steps.append(step)
    return steps[::-1] if needed == {0} else [], outputs


class _Recorder(TorchFunctionMode):
    def __init__(self, sample: Tensor) -> None:
        super().__init__()
        self.steps: list[Step] = []
        # A map that is changed in place gets a new number. Holding it keeps its id from reuse.
        self._numbers: dict[tuple[int, int], tuple[int, Tensor]] = {}
        self._entered: list[tuple[int, list[int]]] = []
        self.number(sample)

    def number(self, x: Tensor) -> int:
        return self._numbers.setdefault((id(x), x._version), (len(self._numbers), x))[0]

    def enter(self, module: nn.Module, args: tuple) -> None:
        self._entered.append((len(self.steps), list(map(self.number, _tensors(args)))))

    def leave(self, module: nn.Module, args: tuple, kwargs: dict, output: Any) -> None:
        start, inputs = self._entered.pop()
        maps = _tensors([*args, *kwargs.values()])
        if len(maps) == len(inputs) == 1 and _is_map(args[0]) and _is_map(output):
            del self.steps[start:]
            window = getattr(module, "window", None)
            self._add(lambda x: module(x, *args[1:], **kwargs), inputs, maps, output, window)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        maps = [x for x in _tensors(args) if _is_map(x)]
        inputs = list(map(self.number, maps))
        output = func(*args, **kwargs)
        if maps and _is_map(output) and (call := _repeatable(func, args, kwargs, maps, output)):
            self._add(call, inputs, maps, output, None)
        return output

    def _add(
        self, call: Any, inputs: list[int], maps: list[Tensor], output: Tensor, window: int | None
    ) -> None:
        if self.number(output) in inputs:
            return
        changes_input = list(map(self.number, maps)) != inputs
        safe = (lambda first, *rest: call(first.clone(), *rest)) if changes_input else call
        self.steps.append(Step(safe, inputs, self.number(output), maps, window))


def _repeatable(func: Any, args: tuple, kwargs: dict, maps: list[Tensor], output: Tensor) -> Any:
    """Return a call as a function of its maps, or None if it might depend on their size."""
    if len({x.shape[2:] for x in maps}) > 1 or len(maps) < len(_tensors([*args, *kwargs.values()])):
        return None
    if func is torch.cat and output.shape[2:] == maps[0].shape[2:]:
        return lambda *parts: torch.cat(_alike(parts), 1)
    if func is F.interpolate and _doubles(maps[0], output, kwargs):
        doubling: dict = kwargs | {"size": None, "scale_factor": 2.0}
        return lambda x: func(x, **doubling)
    if func.__name__ in _SIZE_AGNOSTIC and all(map(_is_map, args[: len(maps)])):
        return lambda *parts: func(*_alike(parts), *args[len(parts) :], **kwargs)
    return None


def _doubles(x: Tensor, output: Tensor, options: dict) -> bool:
    """Whether a resize is a doubling. By nearest neighbours, it may lack the last row or column."""
    lacking = {2 * old - new for old, new in zip(x.shape[2:], output.shape[2:], strict=True)}
    allowed = {0, 1} if options["mode"] == "nearest" else {0}
    return lacking <= allowed and not options.get("align_corners")


def _alike(maps: Sequence[Tensor]) -> list[Tensor]:
    """Cut off the row or column that a doubled map has more than its partner of odd size."""
    height, width = (min(x.shape[axis] for x in maps) for axis in (2, 3))
    return [x[..., :height, :width] for x in maps]


def _is_map(value: Any) -> bool:
    return isinstance(value, Tensor) and value.ndim == 4


def _tensors(value: Any) -> list[Tensor]:
    if isinstance(value, list | tuple):
        return [x for each in value for x in _tensors(each)]
    return [value] if isinstance(value, Tensor) else []
