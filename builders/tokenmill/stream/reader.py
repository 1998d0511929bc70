"""Read one rank's batch of any step, given which rows the step takes.

For each source in a step: its packer locates the rows, its `RowFetcher` reads them, and `fill`
writes them into the batch. For a caller that goes straight on, local rows are located and read a
few steps at a time, which spreads NumPy's cost for each call. Where storage is slow, the steps that
follow are started early.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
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
from tokenmill.stream.packing.pieces import Numbers, Pieces
from tokenmill.stream.places import RowPlace, spans_by_row
from tokenmill.stream.row_fetcher import Fetch, RowFetcher
from tokenmill.stream.source import SourceRows
from tokenmill.stream.token_ranges import TokenRanges

_TOKENS_A_BUNDLE, _STEPS_A_BUNDLE = 1 << 19, 8  # more tokens would leave the processor's cache


class Picks(NamedTuple):
    """One rank's rows for a run of steps of one shape. A slot is a source's number in the run."""

    steps: range
    slots: Numbers  # by step and row, like the next two
    ordinals: Numbers  # how many rows that source gave before
    rows: Numbers  # as its packer numbers them
    sources: Mapping[int, SourceRows]  # by slot, cut at the context of these steps
    numbers: Numbers  # by slot: what a batch's `source` holds
    ends: Sequence[int]  # by slot: no ordinal from this one on is read
    removed: Mapping[int, TokenRanges | None]  # by slot: the tokens that are padding


class _Part(NamedTuple):
    """The rows that one source gives to some steps, step after step."""

    fetcher: RowFetcher
    rows: Numbers
    edges: list[int]  # where each step begins in `rows`, and then the number of rows
    places: Numbers | None  # of each row in its batch; None if the source gives every row
    last_ordinals: list[int]  # by step
    removed: TokenRanges | None


class _ReadRows(NamedTuple):
    """What one source gives to one step, read and ready for `fill`."""

    fetcher: RowFetcher
    where: Numbers | slice
    pieces: Pieces
    ids: Ids
    last_ordinal: int
    removed: TokenRanges | None


class _Bundle(NamedTuple):
    """Steps whose rows are read together."""

    steps: range
    numbers: Numbers  # each batch's `source`
    shares: Call[list[list[_ReadRows]]]  # by step


def _wait(parts: list[_Part], fetches: list[Fetch]) -> list[list[_ReadRows]]:
    shares: list[list[_ReadRows]] = [[] for _ in parts[0].last_ordinals]
    for part, fetch in zip(parts, fetches, strict=True):
        fetcher, _, edges, places, last_ordinals, removed = part
        pieces, ids = fetch()
        for at, (own_pieces, own_ids) in enumerate(pieces.split(ids, edges)):
            if edges[at] < edges[at + 1]:
                where = slice(None) if places is None else places[edges[at] : edges[at + 1]]
                shares[at].append(
                    _ReadRows(fetcher, where, own_pieces, own_ids, last_ordinals[at], removed)
                )
    return shares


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
        self._reads = ScatteredReads()
        retain_freed_memory()
        # Threads may share a reader. These only save time, so a lost update does no harm.
        self._picks: tuple[Picks, ...] = ()
        self._fetchers: dict[
            int, RowFetcher
        ] = {}  # by the `id` of the source, which each keeps alive
        self._started: dict[int, _Bundle] = {}  # by each step of theirs that is still to come
        self._last_step: int | None = None
        self._last_stride = 1

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_picks": (), "_fetchers": {}, "_started": {}, "_last_step": None}

    def read(self, step: int) -> Batch:
        is_first, stride = self._last_step is None, self._stride_to(step)
        bundle = self._finished(step, 0 if is_first else stride)
        at = bundle.steps.index(step)
        shares, numbers = bundle.shares.result()[at], bundle.numbers[at]
        batch = empty_batch(numbers, shares[0].fetcher.source.packer.context, self._boundaries)
        steps_ahead = 0
        for fetcher, where, pieces, ids, last_ordinal, removed in shares:
            source = fetcher.source
            fill(batch, where, source.packer, pieces, ids, self._ignore_index)
            if removed is not None:
                pad_removed(batch, where, source.packer, pieces, removed, self._ignore_index)
            fetcher.reached(last_ordinal)
            steps_ahead = max(steps_ahead, fetcher.steps_ahead(len(numbers)))
            if last_ordinal >= source.rows and source.name not in self._repeating:
                self._repeating.add(source.name)
                log.warning(
                    "By step %d the source %r has begun its second pass, so its rows now repeat.",
                    step,
                    source.name,
                )
        if steps_ahead and stride:
            if not all(share.fetcher.is_local for share in shares):
                steps_ahead = 1
            with contextlib.suppress(Exception):  # the step that has the fault will report it
                for later in range(step + stride, self._stop, stride)[:steps_ahead]:
                    if later not in self._started:
                        self._start(later, stride)
        if self._boundaries:
            add_sequence_lengths(batch)
        return batch

    def locate(self, step: int) -> list[RowPlace]:
        picks = self._picks_at(step)
        at = step - picks.steps.start
        places = {}
        for part in self._parts(picks, range(step, step + 1)):
            source = part.fetcher.source
            pieces = source.packer.locate(part.rows, by_document=True)
            by_row = spans_by_row(source.packer.tokens, pieces, part.removed)
            where = range(picks.slots.shape[1]) if part.places is None else part.places.tolist()
            for place, (spans, removed) in zip(where, by_row, strict=True):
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
            most = _TOKENS_A_BUNDLE // (picks.slots.shape[1] * source.packer.context)
            steps = range(step, picks.steps.stop, stride)[: max(min(most, _STEPS_A_BUNDLE), 1)]
        parts = self._parts(picks, steps)
        if len(steps) > 1 and not all(part.fetcher.is_local for part in parts):
            return self._start(step, 0)  # a cache is sized for one step, and the next
        fetches = [part.fetcher.start(part.rows) for part in parts]
        numbers = picks.numbers[picks.slots[_among(picks, steps)]]
        bundle = _Bundle(steps, numbers, Call(partial(_wait, parts, fetches)))
        self._started.update(dict.fromkeys(steps, bundle))
        return bundle

    def _parts(self, picks: Picks, steps: range) -> list[_Part]:
        at = _among(picks, steps)
        slots, ordinals, rows = picks.slots[at], picks.ordinals[at], picks.rows[at]
        present = np.bincount(slots.ravel()).nonzero()[0].tolist()
        if len(present) == 1:
            edges = list(range(0, rows.size + 1, rows.shape[1]))
            fetcher, removed = self._fetcher(picks, present[0]), picks.removed[present[0]]
            return [_Part(fetcher, rows.ravel(), edges, None, ordinals.max(1).tolist(), removed)]
        parts = []
        for slot in present:
            own = slots == slot
            in_steps, places = own.nonzero()
            edges = in_steps.searchsorted(range(len(steps) + 1)).tolist()
            last_ordinals = (ordinals * own).max(1).tolist()
            fetcher, removed = self._fetcher(picks, slot), picks.removed[slot]
            parts.append(_Part(fetcher, rows[own], edges, places, last_ordinals, removed))
        return parts

    def _fetcher(self, picks: Picks, slot: int) -> RowFetcher:
        source = picks.sources[slot]
        if (fetcher := self._fetchers.get(id(source))) is None:
            fetcher = self._fetchers[id(source)] = RowFetcher(
                source, picks.ends[slot], self._boundaries, picks.sources, self._reads
            )
        return fetcher


def _among(picks: Picks, steps: range) -> slice:
    """Find where `steps` are in the arrays of `picks`."""
    return slice(steps.start - picks.steps.start, steps[-1] + 1 - picks.steps.start, steps.step)
