"""Read one rank's batch of any step, given which rows the step takes.

For each source in a step: its packer locates the rows, its `RowFetcher` reads them, and `fill`
writes them into the batch. Local sources of one kind count as one here (`joint_rows.py`).
For a caller that goes straight on, local rows are located and read many steps at a time, which
spreads NumPy's cost for each call. Where storage is slow, the steps that follow are started early.
"""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tokenmill.formats.protocol import Ids
from tokenmill.memory import retain_freed_memory
from tokenmill.report import log
from tokenmill.storage.pool import Call
from tokenmill.storage.read_ahead import ScatteredReads
from tokenmill.stream.batches import (
    IGNORE,
    Batch,
    add_sequence_lengths,
    empty_batch,
    fill,
    pad_removed,
)
from tokenmill.stream.joint_rows import JointRows, joinable
from tokenmill.stream.packing.pieces import Numbers, Pieces
from tokenmill.stream.picks import Picks, grouped
from tokenmill.stream.places import RowPlace, spans_by_row
from tokenmill.stream.row_fetcher import Fetch, RowFetcher, start_local
from tokenmill.stream.token_ranges import TokenRanges

# The most tokens and steps in a bundle. With more, one step would wait noticeably for the others.
_WARM_BUNDLE, _COLD_BUNDLE = (1 << 21, 32), (1 << 19, 8)


class _Fetching(NamedTuple):
    """The rows that one source, or one set of joined sources, gives to some steps."""

    fetcher: RowFetcher  # of the source, or of the first of them
    fetch: Fetch
    edges: list[int]  # where each step's rows begin, and then the number of rows
    places: Numbers | None  # of each row in its batch; None if these are all the rows
    removed: TokenRanges | None


class _ReadRows(NamedTuple):
    """What a `_Fetching` gives to one step, read and ready for `fill`."""

    fetcher: RowFetcher
    where: Numbers | slice
    pieces: Pieces
    ids: Ids
    removed: TokenRanges | None


class _Bundle(NamedTuple):
    """Steps whose rows are read together."""

    steps: range
    numbers: Numbers  # each batch's `source`
    shares: Call[list[list[_ReadRows]]]  # by step
    sources: "_Sources"
    due: dict[int, dict[int, int]]  # what `_Sources.due` gave


def _wait(parts: list[_Fetching]) -> list[list[_ReadRows]]:
    shares: list[list[_ReadRows]] = [[] for _ in parts[0].edges[1:]]
    for fetcher, fetch, edges, places, removed in parts:
        pieces, ids = fetch()
        for at, (own_pieces, own_ids) in enumerate(pieces.split(ids, edges)):
            if edges[at] < edges[at + 1]:
                where = slice(None) if places is None else places[edges[at] : edges[at + 1]]
                shares[at].append(_ReadRows(fetcher, where, own_pieces, own_ids, removed))
    return shares


class _Sources:
    """What reads the sources of `picks`, and of all other picks at that context."""

    def __init__(self, picks: Picks, by_document: bool, reads: ScatteredReads) -> None:
        self.by_slot, self._reads = picks.sources, reads
        self._fetchers = {
            slot: RowFetcher(source, picks.ends[slot], by_document, picks.sources, reads)
            for slot, source in picks.sources.items()
        }
        self._leaders = np.arange(len(picks.ends))  # by slot: the first of those joined with it
        self._joints: dict[int, JointRows] = {}  # by leader
        for slots in joinable(picks.sources):
            if len(slots) > 1:
                self._leaders[slots] = slots[0]
                self._joints[slots[0]] = JointRows(picks, slots, by_document, reads)
        # By slot, the first and the end of the ordinals at which `reached` would have no work.
        self._quiet = np.zeros((2, len(picks.ends)), np.int64)
        for slot, fetcher in self._fetchers.items():
            self._quiet[1, slot] = min(fetcher.hinted.stop, fetcher.source.rows)

    def start(self, picks: Picks, steps: range) -> list[_Fetching] | None:
        """Begin to read `steps`. Return None if they are several, and must be read one by one."""
        leaders, rows = self._leaders[picks.slots[at := picks.among(steps)]], picks.rows[at]
        present = np.bincount(leaders.ravel()).nonzero()[0].tolist()
        sources = [self.by_slot[slot] for slot in present]  # refuses one that a remix dropped
        if len(steps) > 1 and not all(source.is_local for source in sources):
            return None  # a cache is sized for one step, and the next
        parts = []
        for slot in present:
            edges, places, own = list(range(0, rows.size + 1, rows.shape[1])), None, rows.ravel()
            if len(present) > 1:
                in_steps, places = (leaders == slot).nonzero()
                edges = in_steps.searchsorted(range(len(steps) + 1)).tolist()
                own = rows[in_steps, places]
            fetcher = self._fetchers[slot]
            if joint := self._joints.get(slot):
                fetch = start_local(joint.tokens, joint.locate(picks, steps), self._reads)
                parts.append(_Fetching(fetcher, fetch, edges, places, joint.removed(picks)))
            else:
                fetch = fetcher.start(own)
                parts.append(_Fetching(fetcher, fetch, edges, places, picks.removed.get(slot)))
        return parts

    def due(self, picks: Picks, steps: range) -> dict[int, dict[int, int]]:
        """List, by step, the slots that `reached` must be told of, each with its last ordinal."""
        slots, ordinals = picks.slots[at := picks.among(steps)], picks.ordinals[at]
        is_due = (ordinals < self._quiet[0][slots]) | (ordinals >= self._quiet[1][slots])
        due: dict[int, dict[int, int]] = {}
        for place in is_due.any(1).nonzero()[0].tolist():
            chosen = is_due[place]
            pairs = zip(
                slots[place, chosen].tolist(), ordinals[place, chosen].tolist(), strict=True
            )
            due[steps[place]] = dict(sorted(pairs))
        return due

    def reached(self, slot: int, ordinal: int, has_repeated: bool) -> None:
        """Tell a source's fetcher how far it has come."""
        fetcher = self._fetchers[slot]
        fetcher.reached(ordinal)
        first, stop = fetcher.hinted.start, fetcher.hinted.stop
        self._quiet[:, slot] = first, stop if has_repeated else min(stop, fetcher.source.rows)


class BatchReader:
    """Reads the steps `range(stop)`. `pick(step)` chooses the rows of that step and some more."""

    def __init__(
        self,
        pick: Callable[[int], Picks],
        stop: int,
        *,
        boundaries: bool = False,
        ignore_index: int = IGNORE,
    ) -> None:
        self._pick, self._stop = pick, stop
        self._boundaries, self._ignore_index = boundaries, ignore_index
        self._repeating: set[str] = set()
        self.warns_of_repeats = True  # false for a caller that only looks at a step
        self._reads = ScatteredReads()
        retain_freed_memory()
        # Threads may share a reader. These only save time, so a lost update does no harm.
        self._picks: tuple[Picks, ...] = ()
        self._sources: dict[int, _Sources] = {}  # by the `id` of `by_slot`, which each keeps alive
        self._started: dict[int, _Bundle] = {}  # by each step of theirs that is still to come
        self._last_step: int | None = None
        self._last_stride = 1

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_picks": (), "_sources": {}, "_started": {}, "_last_step": None}

    def read(self, step: int) -> Batch:
        is_first, stride = self._last_step is None, self._stride_to(step)
        bundle = self._finished(step, 0 if is_first else stride)
        at = bundle.steps.index(step)
        shares, numbers = bundle.shares.result()[at], bundle.numbers[at]
        batch = empty_batch(numbers, shares[0].fetcher.source.packer.context, self._boundaries)
        steps_ahead, edges = 0, None
        for fetcher, where, pieces, ids, removed in shares:
            packer = fetcher.source.packer
            edges = fill(batch, where, packer, pieces, ids, self._ignore_index)
            if removed is not None:
                pad_removed(batch, where, packer, pieces, removed, self._ignore_index)
                edges = None
            steps_ahead = max(steps_ahead, fetcher.steps_ahead(len(numbers)))
        for slot, ordinal in bundle.due.get(step, {}).items():
            source = bundle.sources.by_slot[slot]
            if ordinal >= source.rows and source.name not in self._repeating:
                self._repeating.add(source.name)
                if self.warns_of_repeats:
                    log.warning(
                        "By step %d the source %r has begun its second pass, so its rows now "
                        "repeat.",
                        step,
                        source.name,
                    )
            bundle.sources.reached(slot, ordinal, source.name in self._repeating)
        if steps_ahead and stride:
            if not all(share.fetcher.source.is_local for share in shares):
                steps_ahead = 1
            with contextlib.suppress(Exception):  # the step that has the fault will report it
                for later in range(step + stride, self._stop, stride)[:steps_ahead]:
                    if later not in self._started:
                        self._start(later, stride)
        if self._boundaries:
            add_sequence_lengths(batch, edges)
        return batch

    def locate(self, step: int) -> list[RowPlace]:
        picks = self._picks_at(step)
        at = step - picks.steps.start
        places = {}
        for slot, where in grouped(picks.slots[at]):
            source = picks.sources[slot]
            pieces = source.packer.locate(picks.rows[at, where], by_document=True)
            by_row = spans_by_row(source.packer.tokens, pieces, picks.removed.get(slot))
            for place, (spans, removed) in zip(where.tolist(), by_row, strict=True):
                passes, row = int(picks.ordinals[at, place]) // source.rows, picks.rows[at, place]
                places[place] = RowPlace(source.name, passes, int(row), spans)
                places[place].removed = removed
        return [places[place] for place in sorted(places)]

    def _picks_at(self, step: int) -> Picks:
        for picks in self._picks:
            if step in picks.steps:
                return picks
        picks = self._pick(step)
        self._picks = (picks, *self._picks[:2])  # reading ahead may be in a later one
        return picks

    def _stride_to(self, step: int) -> int:
        """Return n if the caller has been taking every n-th step, and 0 if it jumps about."""
        stride = 1 if self._last_step is None else step - self._last_step
        is_steady = stride == 1 or stride == self._last_stride > 0
        self._last_step, self._last_stride = step, stride
        if not is_steady:
            self._started = {}
        return stride if is_steady else 0

    def _finished(self, step: int, stride: int) -> _Bundle:
        """Return a bundle that holds `step`, once its rows have been read."""
        bundle = None
        try:
            bundle = self._started.get(step) or self._start(step, stride)
            bundle.shares.result()
        except Exception:
            was_alone = len(bundle.steps) == 1 if bundle else not stride
            if was_alone:
                raise
            bundle = self._start(step, 0)  # the fault may be in another step's rows
        finally:
            self._started.pop(step, None)
        return bundle

    def _start(self, step: int, stride: int) -> _Bundle:
        """Begin to read `step` and, unless `stride` is 0, the next few that the caller takes."""
        picks = self._picks_at(step)
        steps = range(step, step + 1)
        if stride:
            source = picks.sources[int(picks.slots[step - picks.steps.start, 0])]
            rows = picks.slots.shape[1]
            tokens, count = _COLD_BUNDLE if self._reads.batches_ahead(rows) else _WARM_BUNDLE
            most = tokens // (rows * source.packer.context)
            steps = range(step, picks.steps.stop, stride)[: max(min(most, count), 1)]
        if (sources := self._sources.get(id(picks.sources))) is None:
            sources = _Sources(picks, self._boundaries, self._reads)
            self._sources[id(picks.sources)] = sources
        if (parts := sources.start(picks, steps)) is None:
            return self._start(step, 0)
        numbers = picks.numbers[picks.slots[picks.among(steps)]]
        shares = Call(partial(_wait, parts))
        bundle = _Bundle(steps, numbers, shares, sources, sources.due(picks, steps))
        self._started.update(dict.fromkeys(steps, bundle))
        return bundle
