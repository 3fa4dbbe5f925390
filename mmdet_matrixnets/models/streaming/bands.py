"""Pass an image through a network's steps band by band.

Each step computes its next rows as soon as the rows that they depend on have arrived, and a row is
dropped once its last reader is past it. So only a block's own few rows of overlap are computed
twice, however far the whole network sees. "Rows" run along the chosen axis, and may be columns.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor

from .reach import Reach
from .recording import Step

# A block that pools over all of its input, as GroupNorm does, gets about as much as a training
# crop holds: this many pixels, within a margin of this many cells for its convolutions.
_WINDOW, _MARGIN = 512, 2
# A step computes at least this many times its halo at once, so that the overlap costs little.
_LEAST_HALOS = 16


class Band(NamedTuple):
    """Part of a network's output number ``output``. ``corner`` is its first cell's (y, x)."""

    output: int
    corner: tuple[int, int]
    cells: Tensor

    def paste_into(self, whole: Tensor) -> None:
        (y, x), (height, width) = self.corner, self.cells.shape[2:]
        whole[..., y : y + height, x : x + width] = self.cells


class Plan(NamedTuple):
    """A network's steps, their reach along each axis, and the numbers of its outputs."""

    steps: Sequence[Step]
    reaches: Sequence[dict[int, Reach]]
    outputs: Sequence[int]


def join(bands: Iterable[Band]) -> list[Tensor]:
    """Return the whole of each output, in the order of their numbers."""
    parts = defaultdict(list)
    for band in bands:
        parts[band.output].append(band)
    maps = []
    for output in sorted(parts):
        own = parts.pop(output)
        maps.append(torch.cat([band.cells for band in own], 3 if own[-1].corner[1] else 2))
    return maps


def run(plan: Plan, pixels: Iterable[Tensor], axis: int, side: int) -> Iterator[Band]:
    """Yield the network's outputs, given the input in bands of ``side`` rows."""
    maps: dict[int, _Rows] = defaultdict(lambda: _Rows(axis))
    for step, reach in zip(plan.steps, plan.reaches, strict=True):
        worker = _Worker(step, reach, [maps[number] for number in step.inputs], axis, side)
        maps[step.output].strides = worker.strides
    for band in chain(pixels, [None]):
        if band is None:
            maps[0].is_complete = True
        else:
            maps[0].append(band)
        # New rows go on to their readers before more are made. Else, once the coarse maps had
        # ended, every fine map that had waited for them would be in memory at once.
        waiting = list(maps[0].readers)
        while waiting:
            worker = waiting.pop()
            made = maps[worker.step.output]
            if (cells := worker.advance()) is not None:
                corner = (made.stop, 0) if axis == 2 else (0, made.stop)
                made.append(cells)
                waiting += [worker, *made.readers]
                for index, number in enumerate(plan.outputs):
                    if number == worker.step.output:
                        yield Band(index, corner, cells)
            elif worker.has_all_inputs and not made.is_complete:
                made.is_complete = True
                waiting += made.readers


class _Rows:
    """The rows of a map that some reader still needs, up to row ``stop``."""

    def __init__(self, axis: int) -> None:
        self.axis, self.stop, self.is_complete = axis, 0, False
        self.strides = {2: 1.0, 3: 1.0}
        self.readers: list[_Worker] = []
        self._parts: list[tuple[int, Tensor]] = []

    def append(self, cells: Tensor) -> None:
        if self.readers:
            self._parts.append((self.stop, cells))
        self.stop += cells.shape[self.axis]

    def read(self, start: int, stop: int) -> Tensor:
        parts = [_cut(x, self.axis, start - first, stop - first) for first, x in self._parts]
        parts = [x for x in parts if x.numel()]
        return parts[0] if len(parts) == 1 else torch.cat(parts, self.axis)

    def release(self) -> None:
        needed = min(reader.next_row for reader in self.readers)
        self._parts = [(row, x) for row, x in self._parts if row + x.shape[self.axis] > needed]


class _Worker:
    """Runs one step over its inputs, in chunks of ``chunk`` units. ``done`` counts the units."""

    def __init__(
        self, step: Step, reach: dict[int, Reach], inputs: list[_Rows], axis: int, side: int
    ) -> None:
        self.step, self.reach, self.inputs, self.axis, self.done = step, reach, inputs, axis, 0
        units = {each: inputs[0].strides[each] * self.reach[each].taken for each in (2, 3)}
        self.strides = {each: units[each] / self.reach[each].given for each in (2, 3)}
        self.is_local = all(each.halo is not None for each in reach.values())
        if not self.is_local:
            halo = 0 if step.window else _MARGIN
            self.reach = {each: reach[each]._replace(halo=halo) for each in (2, 3)}
            side = step.window or _WINDOW
        self.halo = self.reach[axis].halo or 0
        least = _LEAST_HALOS * self.halo if self.is_local else 2 * self.halo
        self.chunks = {each: max(int(side / units[each]), least, 1) for each in (2, 3)}
        for rows in inputs:
            rows.readers.append(self)

    @property
    def next_row(self) -> int:
        return max(self.done - self.halo, 0) * self.reach[self.axis].taken

    @property
    def has_all_inputs(self) -> bool:
        return all(rows.is_complete for rows in self.inputs)

    def advance(self) -> Tensor | None:
        """Return the next chunk of output rows, if the inputs allow one."""
        reach, chunk = self.reach[self.axis], self.chunks[self.axis]
        arrived = min(rows.stop for rows in self.inputs) / reach.taken
        if self.is_local and not self.done and arrived >= self.halo + 1:
            # A short first chunk puts the others in step with the input's. Else each block would
            # lag a whole chunk behind the one before it, and the fine maps would wait for them all.
            chunk = chunk if self.has_all_inputs else int(arrived - self.halo) % chunk or chunk
        if self.done + chunk + self.halo > arrived and not (
            self.has_all_inputs and self.done < arrived
        ):
            return None
        taken, kept = _spans(reach, self.done, chunk)
        cells = self._call([rows.read(*taken) for rows in self.inputs])
        self.done += chunk
        for rows in self.inputs:
            rows.release()
        return _cut(cells, self.axis, *kept)

    def _call(self, parts: list[Tensor]) -> Tensor:
        if self.is_local:
            return self.step.call(*parts)
        across, windows = 5 - self.axis, []
        reach, chunk = self.reach[across], self.chunks[across]
        for start in range(0, -(parts[0].shape[across] // -reach.taken), chunk):
            taken, kept = _spans(reach, start, chunk)
            cells = self.step.call(*(_cut(x, across, *taken) for x in parts))
            windows.append(_cut(cells, across, *kept))
        return torch.cat(windows, across)


def _spans(reach: Reach, start: int, count: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the input rows that some units depend on, and where they lie in those rows' output."""
    halo = reach.halo or 0
    first = max(start - halo, 0)
    taken = first * reach.taken, (start + count + halo) * reach.taken
    return taken, ((start - first) * reach.given, (start + count - first) * reach.given)


def _cut(x: Tensor, axis: int, start: int, stop: int) -> Tensor:
    return x[(slice(None),) * axis + (slice(max(start, 0), max(stop, 0)),)]
