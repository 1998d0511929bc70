"""Which rows of which sources one rank takes at any step.

They are worked out some thousands at a time, because NumPy's cost for 64 rows is nearly its cost
for 4,096. That cost is paid for each source, so a wide mix takes more at a time.
"""

from collections.abc import Sequence

import numpy as np

from tokenmill.errors import UsageError
from tokenmill.formats.protocol import OutOfRangeError
from tokenmill.order import derive_key, rank_slice
from tokenmill.order.permutation import subkeys
from tokenmill.order.shuffle import Numbers
from tokenmill.stream.picks import Picks, grouped
from tokenmill.stream.reader import BatchReader
from tokenmill.stream.source import Context, RowCutter, SourceRows
from tokenmill.stream.state import StreamState
from tokenmill.stream.timeline import Timeline
from tokenmill.stream.token_ranges import TokenRanges

_FEWEST_ROWS, _ROWS_A_SOURCE, _MOST_ROWS = 4096, 512, 1 << 18  # at a time


class _RowsBySlot(dict[int, SourceRows]):
    """Each source's rows at one context. Asking for a source that a remix dropped is an error."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self.ends = [0] * len(names)  # by slot: at this context, no ordinal from here on is read

    def __missing__(self, slot: int) -> SourceRows:
        raise UsageError(
            f"That step reads the source {self._names[slot]!r}, which is not in the data given. "
            "Add the data that holds it."
        )


class RowOrder:
    """The rows of one rank. `cutters` hold the sources at hand, as a batch numbers them."""

    def __init__(
        self, state: StreamState, cutters: Sequence[RowCutter], rank: int, world_size: int
    ) -> None:
        self.state, self.rank, self.world_size = state, rank, world_size
        self.timeline, self._cutters = Timeline(state), cutters
        numbers = {cutter.input.name: number for number, cutter in enumerate(cutters)}
        self._numbers = np.array([-1 if s.dropped else numbers[s.name] for s in state.sources])
        self._sources: dict[Context, _RowsBySlot] = {}
        self._unions: dict[tuple[int, int], TokenRanges] = {}  # by slot and number of restrictions

    def removed(self, slot: int, step: int) -> TokenRanges | None:
        """Return the tokens of a source that are padding at `step`, or None if there are none."""
        record = self.state.sources[slot]
        in_force = [one for one in record.restrictions if one.step <= step]
        if not in_force:
            return None
        if (key := (slot, len(in_force))) not in self._unions:
            at_hand = self._cutters[self._numbers[slot]].removals
            for one in in_force:
                if one.checksum not in at_hand:
                    raise UsageError(
                        f"From step {one.step:,} on, the run was restricted to a view that lacks "
                        f"{one.tokens:,} tokens of the source {record.name!r}. "
                        "Add that view to the data given."
                    )
            sets = [at_hand[one.checksum] for one in in_force]
            self._unions[key] = sets[0] if len(sets) == 1 else TokenRanges.union(sets)
        return self._unions[key]

    def removed_tokens(self, slot: int, step: int) -> int:
        """Count what `removed` returns. For a source that is not at hand, this is a lower bound."""
        record = self.state.sources[slot]
        if record.dropped:
            return max((one.tokens for one in record.restrictions if one.step <= step), default=0)
        removed = self.removed(slot, step)
        return 0 if removed is None else removed.tokens

    def reader(self) -> BatchReader:
        spec, stop = self.state.spec, self.timeline.stop
        return BatchReader(
            self.pick, stop, boundaries=bool(spec.boundaries), ignore_index=spec.ignore_index
        )

    def check_step(self, step: int, past_the_end: bool = False) -> None:
        stop, ended_by = self.timeline.stop, self.timeline.ended_by
        if not 0 <= step < stop + past_the_end:
            raise OutOfRangeError(
                f"There is no step {step:,}: this stream has steps 0 to {stop - 1:,}."
                + (f" Raise {ended_by} for more." if ended_by and step > 0 else "")
            )

    def sources(self, context: Context) -> _RowsBySlot:
        """Return the rows of each source that is read at this context."""
        if context in self._sources:
            return self._sources[context]
        state, timeline = self.state, self.timeline
        found = _RowsBySlot([record.name for record in state.sources])
        for phase, cursors in timeline.phases_before(timeline.stop):
            if phase.context != context:
                continue
            for slot in phase.slots:
                found.ends[slot], record = cursors[slot].ordinal, state.sources[slot]
                if slot not in found and not record.dropped:
                    cutter = self._cutters[self._numbers[slot]]
                    found[slot] = cutter.source(record, state.spec, context)
        return self._sources.setdefault(context, found)

    def draw(self, step: int) -> tuple[Numbers, Numbers]:
        """Work out this rank's slots and ordinals, by step and row, for `step` and some more."""
        spec, timeline = self.state.spec, self.timeline
        size = spec.batch_size.at(step)
        mine = np.arange(size)[rank_slice(size, self.rank, self.world_size)]
        rows = min(max(_FEWEST_ROWS, _ROWS_A_SOURCE * len(timeline.phase(step).slots)), _MOST_ROWS)
        count = min(rows // len(mine) + 1, timeline.steady_steps(step))
        firsts = timeline.drawn_before(step) + timeline.skipped_at(step) + np.arange(count) * size
        if self.state.is_spread_at(step):
            mine = (mine + self._turns(firsts, size)[:, None]) % size
        slots, ordinals = timeline.phase(step).pick((firsts[:, None] + mine).ravel())
        return slots.reshape(count, -1), ordinals.reshape(count, -1)

    def place_of(self, drawn: int) -> tuple[int, int] | None:
        """Find the step of the run's `drawn`-th row, and its place there. None if it is skipped."""
        spec, step = self.state.spec, self.timeline.step_of(drawn)
        first = self.timeline.drawn_before(step) + self.timeline.skipped_at(step)
        if drawn < first:
            return None
        size = spec.batch_size.at(step)
        turn = int(self._turns(np.array([first]), size)[0]) if self.state.is_spread_at(step) else 0
        return step, (drawn - first - turn) % size

    def _turns(self, firsts: Numbers, size: int) -> Numbers:
        """Say how far to rotate each batch. It is a hash, since a fixed turn fails on some mix."""
        turns = subkeys(derive_key(self.state.spec.seed, "spread"), firsts) % np.uint64(size)
        return turns.astype(np.int64)

    def pick(self, step: int) -> Picks:
        """Choose the rows of `step` and of some steps after it."""
        self.check_step(step)
        slots, ordinals = self.draw(step)
        sources = self.sources(self.timeline.phase(step).context)
        rows, removed = np.zeros(ordinals.size, np.int64), {}
        for slot, where in grouped(slots.ravel()):
            if slot in sources:
                rows[where] = sources[slot].order.rows(ordinals.ravel()[where])
                if (ranges := self.removed(slot, step)) is not None:
                    removed[slot] = ranges
        return Picks(
            steps=range(step, step + len(slots)),
            slots=slots,
            ordinals=ordinals,
            rows=rows.reshape(slots.shape),
            sources=sources,
            numbers=self._numbers,
            ends=sources.ends,
            removed=removed,
        )
