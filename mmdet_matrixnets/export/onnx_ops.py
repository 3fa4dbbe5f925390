"""Tracing to ONNX, with this package's two ops written in standard operators."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from onnxscript import opset18
from torch import Tensor, nn

from ..ops.nms_loop import Rule, play_round

# A value in the graph that is being built.
Value = Any
op: Any = opset18


def trace(
    module: nn.Module,
    inputs: dict[str, Tensor],
    output_names: Sequence[str],
    free_axes: list | None = None,
) -> ir.Model:
    """Convert a module for inputs of these shapes, but for their ``free_axes``."""
    translations: Any = {
        torch.ops.matrixnets.soft_nms.default: _soft_nms,
        torch.ops.matrixnets.roi_align.default: _roi_align,
    }
    with torch.no_grad(), _quietly():
        # Capturing first keeps MMDetection from the branches that it has for MMDeploy.
        captured = torch.export.export(
            module, tuple(inputs.values()), dynamic_shapes=free_axes, strict=False
        )
        program = torch.onnx.export(
            captured,
            input_names=list(inputs),
            output_names=output_names,
            opset_version=op.version,
            custom_translation_table=translations,
            verbose=False,
        )
    assert program is not None
    return program.model


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide the exporter's remarks on its own internals, within the block alone."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)


def _constant(values: Any, dtype: type = np.int64) -> Value:
    return op.Constant(value=ir.tensor(np.array(values, dtype)))


def _slice(x: Value, start: int, end: int, axis: int = 0) -> Value:
    return op.Slice(x, _constant([start]), _constant([end]), _constant([axis]))


def _true_places(mask: Value) -> Value:
    return op.Squeeze(op.NonZero(mask), _constant([0]))


def _soft_nms(
    boxes: Value, scores: Value, labels: Value, weights: Value | None, *options: Any
) -> tuple[Value, Value, Value]:
    """The op for a batch of one image, in which rows that take no part score minus infinity."""
    rule, count = Rule(*options), scores.shape[1]
    if rule.is_hard and weights is None:
        dets, keep = _hard_nms(boxes, scores, labels, rule, rule.rounds(count))
    else:
        dets, keep = _loop(boxes, scores, labels, weights, rule, rule.rounds(count))
    found = op.Cast(op.GreaterOrEqual(keep, _constant(0)), to=ir.DataType.INT64)
    return dets, keep, op.ReduceSum(found, _constant([1]), keepdims=0)


def _hard_nms(
    boxes: Value, scores: Value, labels: Value, rule: Rule, rounds: int
) -> tuple[Value, Value]:
    # Classes are moved apart, so that they cannot overlap.
    step = op.Add(op.ReduceMax(boxes), _constant(2, np.float32))
    shifts = op.Mul(op.Unsqueeze(op.CastLike(labels, boxes), _constant([2])), step)
    grown = op.Add(boxes, _constant([0, 0, rule.offset, rule.offset], np.float32))
    selected = op.NonMaxSuppression(
        op.Add(grown, shifts),
        op.Unsqueeze(scores, _constant([1])),
        _constant([rounds]),
        _constant([rule.iou_threshold], np.float32),
        _constant([rule.min_score], np.float32),
    )
    indices = op.Concat(op.Gather(selected, _constant(2), axis=1), _constant([-1] * rounds), axis=0)
    keep = op.Reshape(_slice(indices, 0, rounds), _constant([rounds]))
    rows = op.Concat(boxes, op.Unsqueeze(scores, _constant([2])), axis=2)
    # The index -1 reads the zeros that are padded on.
    dets = op.Gather(op.Pad(rows, _constant([0, 0, 0, 0, 1, 0])), keep, axis=1)
    return dets, op.Unsqueeze(keep, _constant([0]))


class _Round(nn.Module):
    """The body of the loop. Its state is a box, score and index for each round, then the scores."""

    def __init__(self, rule: Rule, rounds: int) -> None:
        super().__init__()
        self.rule = rule
        self.rounds = rounds

    def forward(
        self,
        number: Tensor,
        _: Tensor,
        state: Tensor,
        boxes: Tensor,
        labels: Tensor,
        weights: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        rows, scores = state[: 6 * self.rounds].view(-1, 6), state[6 * self.rounds :]
        scores, det, index = play_round(boxes, scores, labels, weights, self.rule)
        is_due = torch.arange(self.rounds)[:, None] == number
        rows = torch.cat([det, index.float()]).where(is_due, rows)
        return index[0] >= 0, torch.cat([rows.flatten(), scores])


def _loop(
    boxes: Value, scores: Value, labels: Value, weights: Value | None, rule: Rule, rounds: int
) -> tuple[Value, Value]:
    # Most rows take no part. One stays in any case, since a round needs a row to look at.
    first = _constant(0)
    is_first = op.Equal(op.Range(first, _constant(scores.shape[1]), _constant(1)), first)
    is_high = op.GreaterOrEqual(op.Gather(scores, first), _constant(rule.min_score, np.float32))
    live = _true_places(op.Or(is_high, is_first))

    def columns(batch: Value) -> Value:
        return op.Transpose(op.Gather(op.Gather(batch, first), live))

    outer = [columns(value) for value in (boxes, labels, weights) if value is not None]
    body = _body(rule, rounds, outer, prefix=scores.name)
    state = op.Concat(_constant([0, 0, 0, 0, 0, -1] * rounds, np.float32), columns(scores), axis=0)
    # PyTorch records op.Loop with its first two inputs twice, so another node is made into one.
    state = op.Sum(_constant(rounds), _constant(True, bool), state)
    state.producer().op_type = "Loop"
    state.producer().attributes["body"] = ir.AttrGraph("body", body)
    rows = op.Reshape(_slice(state, 0, 6 * rounds), _constant([1, rounds, 6]))
    winners = op.Cast(op.Gather(rows, _constant(5), axis=2), to=ir.DataType.INT64)
    return _slice(rows, 0, 5, axis=2), op.Gather(op.Concat(live, _constant([-1]), axis=0), winners)


def _body(rule: Rule, rounds: int, outer: list[Value], prefix: str) -> ir.Graph:
    """Convert one round, which reads its boxes, labels and perhaps weights from ``outer``."""
    count = torch.export.Dim("candidates")
    inputs = {
        "number": (torch.tensor(0), None),
        "goes_on": (torch.tensor(True), None),
        "state": (torch.zeros(6 * rounds + 9), {0: 6 * rounds + count}),
        "boxes": (torch.zeros(4, 9), {1: count}),
        "labels": (torch.zeros(9, dtype=torch.int64), {0: count}),
        "weights": (torch.zeros(2, 9), {1: count}),
    }
    names = list(inputs)[: 3 + len(outer)]
    examples, axes = {name: inputs[name][0] for name in names}, [inputs[name][1] for name in names]
    body = trace(_Round(rule, rounds), examples, ["found", "next_state"], axes).graph
    for value in reversed(outer):
        ir.convenience.replace_all_uses_with(body.inputs.pop(), value)
    for value in [*body.inputs, *body.initializers.values(), *(v for n in body for v in n.outputs)]:
        value.name = f"{prefix}_round_{value.name}"
    return body


def _roi_align(
    features: Sequence[Value],
    rois: Value,
    layers: Value,
    strides: Sequence[float],
    output_size: Sequence[int],
    sampling_ratio: int,
    validate_indices: bool,
) -> Value:
    """The op for one image: each layer pools its own RoIs, in its own cells."""
    boxes, pooled, places = _slice(rois, 1, 5, axis=1), [], []
    for layer, feature in enumerate(features):
        place = _true_places(op.Equal(layers, _constant(layer)))
        height, width = strides[2 * layer : 2 * layer + 2]
        cells = op.Div(op.Gather(boxes, place), _constant([width, height] * 2, np.float32))
        places.append(place)
        pooled.append(
            op.RoiAlign(
                feature,
                cells,
                op.Mul(place, _constant(0)),
                coordinate_transformation_mode="half_pixel",
                output_height=output_size[0],
                output_width=output_size[1],
                sampling_ratio=sampling_ratio,
            )
        )
    numbers = _constant(range(rois.shape[0]))
    rows = op.ScatterElements(numbers, op.Concat(*places, axis=0), numbers)
    return op.Gather(op.Concat(*pooled, axis=0), rows)
