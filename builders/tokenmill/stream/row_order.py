"""Which rows of which sources one rank takes at any step.

They are worked out some thousands at a time, because NumPy's cost for 64 rows is nearly its cost
for 4,096.
"""

from collections.abc import Sequence

import numpy as np

from tokenmill.errors import UsageError
from tokenmill.formats.protocol import OutOfRangeError
from tokenmill.order import rank_slice
from tokenmill.stream.reader import BatchReader, Picks
from tokenmill.stream.source import Cutter, Source
from tokenmill.stream.state import StreamState
from tokenmill.stream.timeline import MAX_ROWS, Timeline

_ROWS_AT_A_TIME = 4096


class _Sources(dict[int, Source]):
    """By slot. One that a remix dropped is missing, and it is an error to read it."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names

    def __missing__(self, slot: int) -> Source:
        raise UsageError(
            f"That step reads the source {self._names[slot]!r}, which is not in the data given. "
            "Add the data that holds it."
        )


class RowOrder:
    """`cutters` hold the sources of `state` that are not dropped, in the order of `source`."""

    def __init__(
        self, state: StreamState, cutters: Sequence[Cutter], rank: int, world_size: int
    ) -> None:
        self.state, self._rank, self._world_size = state, rank, world_size
        records = state.sources
        names = [record.first_name for record in records]
        self.timeline = Timeline(state.spec.batch_size, state.shares, names)
        numbers = {cutter.input.name: number for number, cutter in enumerate(cutters)}
        self._numbers = np.array([-1 if one.dropped else numbers[one.name] for one in records])
        self.sources = _Sources([record.name for record in records])
        for slot, record in enumerate(records):
            if not record.dropped:
                self.sources[slot] = cutters[numbers[record.name]].source(record)

        used = [n for n in range(len(names)) if any(shares[n] for shares in state.shares.values)]
        self.in_use = [self.sources[slot] for slot in used if slot in self.sources]
        self.rows = sum(records[slot].rows for slot in used)
        self.steps: int | None = None
        self.stop = self.timeline.steps_within(MAX_ROWS)
        if state.spec.epochs is not None:
            rows = int(state.spec.epochs * self.rows)
            self.steps = self.stop = self.timeline.steps_within(min(rows, MAX_ROWS))
        self._ends = self.timeline.cursors(self.stop)

    def reader(self) -> BatchReader:
        return BatchReader(self.pick, self.stop, boundaries=self.state.spec.boundaries)

    def check_step(self, step: int, past_the_end: bool = False) -> None:
        if not 0 <= step < self.stop + past_the_end:
            raise OutOfRangeError(
                f"There is no step {step:,}: this stream has steps 0 to {self.stop - 1:,}."
                + (" Raise epochs for more." if self.steps is not None and step > 0 else "")
            )

    def pick(self, step: int) -> Picks:
        """The rows of `step` and of some steps after it."""
        self.check_step(step)
        size = self.timeline.batch_size.at(step)
        mine = np.arange(size)[rank_slice(size, self._rank, self._world_size)]
        most = min(_ROWS_AT_A_TIME // len(mine) + 1, self.stop - step)
        count = self.timeline.steady_steps(step, most)
        numbers = self.timeline.rows_before(step) + np.arange(count)[:, None] * size + mine
        slots, ordinals = self.timeline.pick(step, numbers.ravel())
        rows = np.zeros_like(ordinals)
        for slot in self.sources.keys() & np.flatnonzero(np.bincount(slots)).tolist():
            chosen = slots == slot
            rows[chosen] = self.sources[slot].order.rows(ordinals[chosen])
        return Picks(
            steps=range(step, step + count),
            slots=slots.reshape(count, -1),
            ordinals=ordinals.reshape(count, -1),
            rows=rows.reshape(count, -1),
            sources=self.sources,
            numbers=self._numbers,
            ends=self._ends,
        )
