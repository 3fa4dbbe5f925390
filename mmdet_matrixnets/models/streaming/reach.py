"""Measure how far the output of a step depends on its input."""

from fractions import Fraction
from typing import NamedTuple

import torch

from .recording import Step

_THIRD, _BREADTH = 32, 16  # The probe is three thirds long, in cells.


class Reach(NamedTuple):
    """A step turns each unit of ``taken`` input rows into ``given`` output rows.

    Attributes:
        halo: How many further units to either side those depend on, or None if on all.
    """

    taken: int
    given: int
    halo: int | None


def measure(step: Step) -> dict[int, Reach]:
    """Return a step's reach along axes 2 and 3."""
    return {axis: _probe(step, axis) for axis in (2, 3)}


def _probe(step: Step, axis: int) -> Reach:
    """Put NaN into the middle third of a step's input, and see how far it spreads."""
    shape = (3 * _THIRD, _BREADTH) if axis == 2 else (_BREADTH, 3 * _THIRD)
    probes = [x.new_ones(1, x.shape[1], *shape) for x in step.samples]
    for probe in probes:
        probe.narrow(axis, _THIRD, _THIRD).fill_(torch.nan)
    # Some of cuDNN's algorithms work on tiles or spectra, and would carry a NaN further.
    was_enabled, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        touched = step.call(*probes).isnan().movedim(axis, 0).flatten(1).any(1)
    finally:
        torch.backends.cudnn.enabled = was_enabled
    taken, given = Fraction(3 * _THIRD, len(touched)).as_integer_ratio()
    if step.window or touched[0] or touched[-1]:
        return Reach(taken, given, None)
    units = (touched.nonzero() // given).flatten().tolist()
    before, after = _THIRD // taken - units[0], units[-1] + 1 - 2 * _THIRD // taken
    return Reach(taken, given, max(before, after, 0))
