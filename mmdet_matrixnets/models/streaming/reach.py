"""Measure how far the output of a step depends on its input."""

from fractions import Fraction
from typing import NamedTuple

import torch

from .recording import Step

_LENGTH, _BREADTH = 96, 32  # Of the probe, in cells. Any stride up to 32 divides both.


class Reach(NamedTuple):
    """A step turns each unit of ``taken`` input rows into ``given`` output rows.

    Attributes:
        halo: How many further units to either side those depend on, or None if on all.
    """

    taken: int
    given: int
    halo: int | None


def measure(step: Step, axis: int) -> Reach:
    """Put NaN into the middle of a step's input, and see how far it spreads along an axis."""
    shape = {2: (_LENGTH, _BREADTH), 3: (_BREADTH, _LENGTH)}[axis]
    probes = [x.new_ones(1, x.shape[1], *shape) for x in step.samples]
    middle = _LENGTH // 3
    for probe in probes:
        probe.narrow(axis, middle, _BREADTH).fill_(torch.nan)
    touched = step.call(*probes).isnan().movedim(axis, 0).flatten(1).any(1)
    ratio = Fraction(_LENGTH, len(touched))
    taken, given = ratio.numerator, ratio.denominator
    if step.window or touched[0] or touched[-1]:
        return Reach(taken, given, None)
    units = touched.nonzero() // given
    before, after = middle // taken - units.min(), units.max() + 1 - 2 * middle // taken
    return Reach(taken, given, max(int(before), int(after), 0))
