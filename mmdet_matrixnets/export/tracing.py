"""From a module to an ONNX graph.

This uses PyTorch's TorchScript exporter, which is deprecated, but is several times as quick as its
successor and leaves sizes free without solving for them. No other file calls it.
"""

import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

OPSET = 18
# The most that TensorRT's TopK returns.
MAX_TOP_K = 3840

type FreeAxes = Mapping[str, Mapping[int, str]]
_DOMAIN = "matrixnets"


class Body(NamedTuple):
    """One round of a loop.

    Its module takes the round's number, whether to go on, the state, and the tensors that every
    round reads. It returns whether to go on, the next state, and the round's result.

    Attributes:
        free_axes: Those of each tensor from the state on.
    """

    module: nn.Module
    free_axes: Sequence[Sequence[int]]


_bodies: ContextVar[list[tuple[Body, list[Tensor]]]] = ContextVar("bodies")


def trace(
    module: nn.Module,
    inputs: dict[str, Tensor],
    output_names: Sequence[str],
    free_axes: FreeAxes | None = None,
) -> onnx.ModelProto:
    """Convert a module for inputs of these shapes, but for their ``free_axes``."""
    content, bodies = io.BytesIO(), []  # type: ignore[var-annotated]
    token = _bodies.set(bodies)
    try:
        with torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                _Traced(module, fixed=not free_axes).eval(),
                tuple(inputs.values()),
                content,  # type: ignore[arg-type]
                input_names=list(inputs),
                output_names=output_names,
                opset_version=OPSET,
                dynamic_axes=free_axes,
                autograd_inlining=False,
                dynamo=False,
            )
    finally:
        _bodies.reset(token)
    model = onnx.load_from_string(content.getvalue())
    for node in model.graph.node:
        if node.domain == _DOMAIN:
            _make_loop(node, *bodies[node.attribute[0].i])
    # Those shapes are the sample's, also where they depend on the scores.
    del model.opset_import[:], model.graph.value_info[:]
    model.opset_import.append(onnx.helper.make_opsetid("", OPSET))
    return model


def loop(body: Body, rounds: Tensor, state: Tensor, *shared: Tensor) -> Tensor:
    """Return the stacked results of at least one round and at most ``rounds``, as ONNX's Loop."""
    bodies = _bodies.get([])
    inputs = [torch.tensor(0), torch.tensor(True), state, *shared]
    bodies.append((body, inputs))
    return _Loop.apply(len(bodies) - 1, body.module, rounds, *inputs[1:])[1]


class _Loop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, index: int, step: Callable, rounds: Tensor, *inputs: Tensor) -> Any:
        goes_on, state, *shared = inputs
        results: list[Tensor] = []
        while goes_on and len(results) < rounds:
            goes_on, state, result = step(torch.tensor(len(results)), goes_on, state, *shared)
            results.append(result)
        return state.clone(), torch.stack(results)

    @staticmethod
    def symbolic(g: Any, index: int, step: Callable, *inputs: Any) -> Any:
        outputs = g.op(f"{_DOMAIN}::Loop", *inputs, body_i=index, outputs=2)
        for output in outputs:
            output.setType(inputs[2].type().with_sizes(None))
        return outputs


def _make_loop(node: onnx.NodeProto, body: Body, examples: list[Tensor]) -> None:
    """Trace the body, which could not be done within another trace, and put it into its node."""
    inputs = {f"input_{place}": example for place, example in enumerate(examples)}
    free_axes = {
        name: {axis: f"{name}_{axis}" for axis in axes}
        for name, axes in zip(list(inputs)[2:], body.free_axes, strict=True)
    }
    prefix = f"{node.output[1]}/"
    graph = trace(body.module, inputs, ["goes_on", "state", "result"], free_axes).graph
    graph = onnx.compose.add_prefix_graph(graph, prefix)
    names = [prefix + name for name in inputs]
    outer = dict(zip(names[3:], node.input[3:], strict=True))
    for inner in graph.node:
        inner.input[:] = [outer.get(name, name) for name in inner.input]
    # The exporter drops the inputs that are not read, but a body must have all three.
    kinds = (onnx.TensorProto.INT64, onnx.TensorProto.BOOL, onnx.TensorProto.FLOAT)
    shapes: list = [[], [], [None] * examples[2].ndim]
    del graph.input[:], node.input[3:], node.attribute[:]
    graph.input.extend(map(onnx.helper.make_tensor_value_info, names[:3], kinds, shapes))
    node.domain = ""
    node.attribute.append(onnx.helper.make_attribute("body", graph))


class _Traced(nn.Module):
    def __init__(self, module: nn.Module, fixed: bool) -> None:
        super().__init__()
        self.module = module
        self.rewrites = _REWRITES | (_FIXED_SHAPES if fixed else {})

    def forward(self, *inputs: Tensor) -> Any:
        with Replacing(self.rewrites):
            return self.module(*inputs)


class Replacing(TorchFunctionMode):
    """Within the block, some of PyTorch's functions are replaced by others."""

    def __init__(self, replacements: Mapping[Any, Callable]) -> None:
        super().__init__()
        self.replacements = replacements

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.replacements.get(func, func)(*args, **(kwargs or {}))


def _shape(x: Tensor, dim: int | None = None) -> Any:
    """The tracer gives sizes as tensors, which neither a cache nor a list's length can use."""
    return torch.Size(map(int, x.shape)) if dim is None else int(x.shape[dim])


def _unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    dim %= x.ndim
    return x.reshape(*x.shape[:dim], *sizes, *x.shape[dim + 1 :])


def _flatten(x: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    return x.reshape(*x.shape[: start_dim % x.ndim], -1, *x.shape[end_dim % x.ndim + 1 :])


def _movedim(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return x.permute(order)


def top_k(x: Tensor, k: Any, dim: int = -1, sorted: bool = True, most: int | None = None) -> Any:
    """Take a large k in several rounds, each of which strikes out what it has taken.

    A k that the graph computes gets as many rounds as ``most`` needs, or else the sample's k.
    """
    rounds = math.ceil((most or int(k)) / MAX_TOP_K)
    if rounds <= 1:
        return x.topk(k, dim, sorted=sorted)
    left, parts = x.clamp(min=torch.finfo(x.dtype).min), []
    for number in range(rounds):
        parts.append(left.topk((k + number) // rounds, dim).indices)
        left = left.scatter(dim, parts[-1], -torch.inf)
    indices = torch.cat(parts, dim)
    return torch.return_types.topk((x.gather(dim, indices), indices))


_FIXED_SHAPES: dict[Any, Callable] = {
    Tensor.shape.__get__: _shape,  # type: ignore[attr-defined]
    Tensor.size: _shape,
    Tensor.numel: lambda x: _shape(x).numel(),
}
# The exporter lacks these, or needs a rank that it does not know after a loop.
_REWRITES: dict[Any, Callable] = {
    Tensor.unflatten: _unflatten,
    Tensor.flatten: _flatten,
    Tensor.movedim: _movedim,
    Tensor.mT.__get__: lambda x: x.transpose(x.ndim - 2, x.ndim - 1),  # type: ignore[attr-defined]
    Tensor.topk: top_k,
}
