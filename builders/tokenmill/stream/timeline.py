"""From a step to its rows: the phases of a run, each source's cursor, and where the run ends.

The run draws rows one after another: those of a step's skip, if it has one, and then its batch. A
phase is a run of steps with one context, one set of weights and one set of caps. Its rows are
dealt by a `CappedMix` that starts afresh, and each source's cursor carries on from the phase
before. A slot is a source's number in the state, and an ordinal counts the rows that one source has
given. A timeline is made from a state alone, in time that grows with its phases; any step then
costs a few bisections.
"""

import operator
from bisect import bisect_right
from collections.abc import Iterator
from fractions import Fraction
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tokenmill.order import CappedMix
from tokenmill.order.shuffle import Numbers
from tokenmill.stream.schedule import Total
from tokenmill.stream.source import Context, SourceRecord
from tokenmill.stream.state import StreamState

MAX_ROWS = 1 << 60  # up to here, `Mix` stays within two rows


class Cursor(NamedTuple):
    """How far a source has got, in rows of one context."""

    passes: int = 0  # how many it has finished
    place: int = 0  # rows read of the pass that it is in
    rows: int = 0  # in a pass; 0 where the source has no weight and they were never counted
    passed_over: int = 0  # tokens, by the change of context that began this phase
    abandoned: int = 0  # tokens that had been read of a pass which that change ended

    @property
    def ordinal(self) -> int:
        return self.passes * self.rows + self.place

    @property
    def progress(self) -> float:
        return self.ordinal / self.rows if self.rows else float(self.passes)

    def advance(self, count: int) -> "Cursor":
        more, place = divmod(self.place + count, self.rows or 1)
        return Cursor(self.passes + more, place, self.rows)


class Phase(NamedTuple):
    step: int  # its first step
    context: Context
    first_row: int  # how many rows the run drew before it
    cursors: list[Cursor]  # by slot, as it begins
    slots: list[int]  # of the sources that take part, in the order that `mix` knows them
    spent: list[int]  # slots that have a weight, but had reached their caps before it
    mix: CappedMix

    def counts(self, row: int) -> dict[int, int]:
        """Count, by slot, the rows that this phase has drawn before the run's `row`."""
        return dict(zip(self.slots, self.mix.counts(row - self.first_row), strict=True))

    def cursors_at(self, row: int) -> list[Cursor]:
        counts = self.counts(row)
        return [cursor.advance(counts.get(slot, 0)) for slot, cursor in enumerate(self.cursors)]

    def pick(self, rows: Numbers) -> tuple[Numbers, Numbers]:
        """Return the slot of each of the run's `rows`, and its ordinal in that source."""
        picked, ordinals = self.mix.pick(rows - self.first_row)
        firsts = np.array([self.cursors[slot].ordinal for slot in self.slots], np.int64)
        return np.array(self.slots)[picked], ordinals + firsts[picked]

    def drop_outs(self) -> list[tuple[int, int]]:
        """List the sources that reach their caps, each as the run's next row and a slot."""
        later = [(self.first_row + row, self.slots[member]) for row, member in self.mix.drops]
        return [(self.first_row, slot) for slot in self.spent] + later


class Timeline:
    """A run's phases. Its steps are `range(stop)`, and `ended_by` names the option that ends it."""

    def __init__(self, state: StreamState) -> None:
        self._state, spec = state, state.spec
        self._rows = Total(spec.batch_size)
        self._tokens = Total(spec.batch_size.combine(spec.context_size, operator.mul))
        self._skip_steps = sorted(state.skips)
        self._skipped = list(accumulate(map(self.skipped_at, self._skip_steps), initial=0))
        self._used = [
            n for n in range(len(state.sources)) if any(s[n] for s in state.shares.values)
        ]

        contexts = state.contexts
        starts = sorted({*contexts.steps, *state.shares.steps, *state.caps.steps})
        restricted = (one.step for source in state.sources for one in source.restrictions)
        self.changes = sorted({*starts, *spec.batch_size.steps, *restricted})
        self._edges = sorted({*self.changes, *spec.spread_sources.steps, *state.skips})
        self.phases: list[Phase] = []
        self.stop, self.ended_by = self.step_of(MAX_ROWS), ""
        for step, stop in zip(starts, [*starts[1:], MAX_ROWS], strict=True):
            phase = self._begin(step, stop, contexts.at(step))
            if max(cursor.ordinal for cursor in phase.cursors) > MAX_ROWS or step > self.stop:
                self.stop = min(step, self.stop)
                break
            self.phases.append(phase)
            if phase.mix.rows is not None:
                self.stop = self.step_of(min(phase.first_row + phase.mix.rows, MAX_ROWS))
                self.ended_by = "max_passes"
                break
        self._starts = [phase.step for phase in self.phases]
        self._last_drawn = self.stop
        if spec.epochs is not None:
            stop = self.step_of(self._rows_of_epochs(spec.epochs))
            if stop < self.stop or not self.ended_by:
                self.stop, self.ended_by = min(stop, self.stop), "epochs"

    def rows_before(self, step: int) -> int:
        """Count the rows in the batches before `step`."""
        return self._rows.before(step)

    def tokens_before(self, step: int) -> int:
        return self._tokens.before(step)

    def skipped_at(self, step: int) -> int:
        """Count the rows that are passed over just before the batch of `step`."""
        return self._state.skips.get(step, 0) * self._state.spec.batch_size.at(step)

    def drawn_before(self, step: int) -> int:
        """Count the rows that the steps before `step` drew, for their batches and their skips."""
        return self.rows_before(step) + self._skipped[bisect_right(self._skip_steps, step - 1)]

    def step_of(self, row: int) -> int:
        """Find the step that draws the run's `row`, for its batch or for its skip."""
        return bisect_right(range(MAX_ROWS + 1), row, key=self.drawn_before) - 1

    def phase(self, step: int) -> Phase:
        return self.phases[bisect_right(self._starts, step) - 1]

    def phases_before(self, step: int) -> Iterator[tuple[Phase, list[Cursor]]]:
        """Give each phase that begins before `step`, with the cursors at its end or at `step`."""
        step = min(step, self.stop)
        for phase, stop in zip(self.phases, [*self._starts[1:], step], strict=True):
            if phase.step < step:
                yield phase, phase.cursors_at(self.drawn_before(min(stop, step)))

    def steady_steps(self, step: int) -> int:
        """Count the steps from `step` on until a schedule changes or a later step skips."""
        at = bisect_right(self._edges, step)
        return min([*self._edges[at : at + 1], self.stop]) - step

    def cursors(self, steps: int) -> list[Cursor]:
        """Return the cursors after that many steps. They stop at caps, but not at `epochs`."""
        steps = min(steps, self._last_drawn)
        return self.phase(max(steps - 1, 0)).cursors_at(self.drawn_before(steps))

    def drop_outs_before(self, step: int) -> list[tuple[int, int]]:
        drawn = self.drawn_before(step)
        return [drop for phase in self.phases for drop in phase.drop_outs() if drop[0] < drawn]

    def epoch_rows(self, context: Context) -> int:
        """Count the rows of one epoch: all those of the sources that ever have a weight."""
        used = (self._state.sources[slot] for slot in self._used)
        return sum(one.rows(context) or one.tokens // context.size for one in used)

    def _begin(self, step: int, stop: int, context: Context) -> Phase:
        state, first_row = self._state, self.drawn_before(step)
        if self.phases:
            last = self.phases[-1]
            pairs = zip(state.sources, last.cursors_at(first_row), strict=True)
            cursors = [self._carry(one, cursor, last.context, context) for one, cursor in pairs]
        else:
            cursors = [Cursor(rows=one.rows(context)) for one in state.sources]
        shares = state.shares.at(step)
        left = [
            None if cap is None else max(int(cap * cursor.rows) - cursor.ordinal, 0)
            for cap, cursor in zip(state.caps.at(step), cursors, strict=True)
        ]
        # Names break ties in the mix, so that sources added later leave the past as it was.
        weighted = [slot for slot, share in enumerate(shares) if share]
        weighted.sort(key=lambda slot: state.sources[slot].first_name)
        slots = [slot for slot in weighted if left[slot] != 0]
        spent = [slot for slot in weighted if left[slot] == 0]
        rows = max(min(self.drawn_before(stop), MAX_ROWS) - first_row, 0)
        mix = CappedMix([left[slot] for slot in slots], [shares[slot] for slot in slots], rows)
        return Phase(step, context, first_row, cursors, slots, spent, mix)

    def _carry(self, source: SourceRecord, cursor: Cursor, old: Context, new: Context) -> Cursor:
        """Move a source's cursor from rows of the `old` context to rows of the `new` one."""
        rows, same_order = source.rows(new), source.shuffled_at(old) == source.shuffled_at(new)
        if not cursor.place or (same_order and old.size == new.size):
            return Cursor(cursor.passes, cursor.place, rows)
        if not same_order:
            return Cursor(cursor.passes + 1, 0, rows, abandoned=cursor.place * old.size)
        edge = source.order(self._state.spec, old).next_edge(cursor.ordinal)
        passes, place = divmod(edge * old.size // new.size, rows)
        return Cursor(passes, place, rows, passed_over=(edge - cursor.ordinal) * old.size)

    def _rows_of_epochs(self, epochs: Fraction) -> int:
        """Count the rows that the run draws in that many epochs. What it passes over counts too."""
        for phase, following in zip(self.phases, [*self.phases[1:], None], strict=True):
            rows = self.epoch_rows(phase.context)
            passed_over = sum(cursor.passed_over for cursor in phase.cursors)
            epochs -= Fraction(passed_over, phase.context.size * rows)
            end = phase.first_row + max(int(epochs * rows), 0)
            if following is None or end < following.first_row:
                break
            epochs -= Fraction(following.first_row - phase.first_row, rows)
        return end
