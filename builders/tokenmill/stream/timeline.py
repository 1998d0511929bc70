"""From a step to its rows: schedules of batch size and weights, and each source's cursor.

A phase is a run of steps with the same weights. Its rows are dealt by a `Mix` that starts afresh,
and a source's cursor carries on from the phase before. Any step costs two bisections.
"""

from bisect import bisect_right
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tokenmill.order import Mix
from tokenmill.order.shuffle import Numbers
from tokenmill.stream.schedule import Schedule

Shares = tuple[Fraction, ...]  # one for each source; they add up to 1

MAX_ROWS = 1 << 60  # up to here, `Mix` stays within two rows


class _Phase(NamedTuple):
    first_row: int
    members: Numbers  # the sources that take part, in the order that `mix` knows them
    mix: Mix
    cursors: list[int]  # of all sources, as the phase begins


class Timeline:
    """`names` break ties in the mix, so that sources added later leave the past as it was."""

    def __init__(
        self, batch_size: Schedule[int], weights: Schedule[Shares], names: Sequence[str]
    ) -> None:
        self.batch_size, self.weights = batch_size, weights
        self._first_rows = [0]
        for (step, size), stop in zip(batch_size.items(), batch_size.steps[1:], strict=False):
            self._first_rows.append(self._first_rows[-1] + (stop - step) * size)
        by_name = sorted(range(len(names)), key=names.__getitem__)
        self._phases: list[_Phase] = []
        for step, shares in weights.items():
            members = [source for source in by_name if shares[source]]
            mix = Mix([shares[source] for source in members])
            row = self.rows_before(step)
            cursors = _cursors(self._phases[-1], row) if self._phases else [0] * len(names)
            self._phases.append(_Phase(row, np.array(members), mix, cursors))

    def rows_before(self, step: int) -> int:
        phase = self.batch_size.phase(step)
        steps = step - self.batch_size.steps[phase]
        return self._first_rows[phase] + steps * self.batch_size.values[phase]

    def steps_within(self, rows: int) -> int:
        """How many whole steps `rows` rows make."""
        phase = bisect_right(self._first_rows, rows) - 1
        left = rows - self._first_rows[phase]
        return self.batch_size.steps[phase] + left // self.batch_size.values[phase]

    def steady_steps(self, step: int, most: int) -> int:
        """For how many steps from `step` on, up to `most`, neither schedule changes."""
        changes = self.batch_size.steps + self.weights.steps
        return min([most, *(change - step for change in changes if change > step)])

    def cursors(self, step: int) -> list[int]:
        """How many rows each source has given before `step`."""
        return _cursors(self._phases[self.weights.phase(step)], self.rows_before(step))

    def pick(self, step: int, rows: Numbers) -> tuple[Numbers, Numbers]:
        """The source of each of `rows`, which are in the phase of `step`, and its ordinal there."""
        first_row, members, mix, cursors = self._phases[self.weights.phase(step)]
        picked, ordinals = mix.pick(rows - first_row)
        sources = members[picked]
        return sources, ordinals + np.array(cursors, np.int64)[sources]


def _cursors(phase: _Phase, row: int) -> list[int]:
    cursors = list(phase.cursors)
    counts = phase.mix.counts(row - phase.first_row)
    for source, count in zip(phase.members.tolist(), counts, strict=True):
        cursors[source] += count
    return cursors
