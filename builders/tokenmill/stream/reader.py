"""Read one rank's batch of any step, given which rows the step takes.

For each source in a step: its packer locates the rows, its `RowFetcher` reads them, and `fill`
writes them into the batch. Where storage is slow, the steps that follow are started early.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from tokenmill.errors import TokenmillError
from tokenmill.report import log
from tokenmill.stream.batches import IGNORE, Batch, add_sequence_lengths, empty_batch, fill
from tokenmill.stream.pieces import Numbers
from tokenmill.stream.read_ahead import Fetch, RowFetcher
from tokenmill.stream.source import Source


class Span(NamedTuple):
    """A run of a row's tokens from one document."""

    document: int | None  # None where the data has no index
    start: int  # in the source
    stop: int
    file: str  # where its first token is stored
    offset: int  # in that file, in tokens


class RowPlace(NamedTuple):
    """Where a row of a batch comes from."""

    source: str
    passes: int  # that the source had finished before this row
    row: int  # among the source's rows, unshuffled
    spans: list[Span]


class Picks(NamedTuple):
    """One rank's rows for a run of steps of one shape. A slot is a source's number in the run."""

    steps: range
    slots: Numbers  # by step and row, like the next two
    ordinals: Numbers  # how many rows that source gave before
    rows: Numbers  # as its packer numbers them
    sources: Mapping[int, Source]  # by slot, cut at the context of these steps
    numbers: Numbers  # by slot: what a batch's `source` holds
    ends: Sequence[int]  # by slot: no ordinal from this one on is read


@dataclass(slots=True)
class _Part:
    """The rows that one source gives to a step."""

    fetcher: RowFetcher
    where: Numbers | slice
    rows: Numbers
    last_ordinal: int
    fetch: Fetch | None = None


class BatchReader:
    """`pick(step)` covers that step, or raises if there is none. The steps are `range(stop)`."""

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
        # Threads may share a reader. These only save time, so a lost update does no harm.
        self._picks: tuple[Picks, ...] = ()
        self._fetchers: dict[int, RowFetcher] = {}  # by the id of the source, which each keeps
        self._early: dict[int, list[_Part]] = {}
        self._last_step: int | None = None
        self._stride = 1

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_picks": (), "_fetchers": {}, "_early": {}, "_last_step": None}

    def read(self, step: int) -> Batch:
        picks = self._picks_at(step)
        parts = self._early.pop(step, None) or self._parts(picks, step)
        fetches = [part.fetch or part.fetcher.start(part.rows) for part in parts]
        numbers = picks.numbers[picks.slots[step - picks.steps.start]]
        batch = empty_batch(numbers, parts[0].fetcher.source.packer.context, self._boundaries)
        steps_ahead = 0
        for part, fetch in zip(parts, fetches, strict=True):
            source = part.fetcher.source
            fill(batch, part.where, source.packer, *fetch(), self._ignore_index)
            part.fetcher.reached(part.last_ordinal)
            steps_ahead = max(steps_ahead, part.fetcher.steps_ahead(len(numbers)))
            if part.last_ordinal >= source.rows and source.name not in self._repeating:
                self._repeating.add(source.name)
                log.warning(
                    "By step %d the source %r has begun its second pass, so its rows now repeat.",
                    step,
                    source.name,
                )
        if steps_ahead or self._early:
            self._start_early(step, steps_ahead)
        if self._boundaries:
            add_sequence_lengths(batch)
        return batch

    def locate(self, step: int) -> list[RowPlace]:
        picks = self._picks_at(step)
        at = step - picks.steps.start
        places = {}
        for part in self._parts(picks, step):
            source = part.fetcher.source
            starts, lengths, documents, firsts = source.packer.locate(part.rows, by_document=True)
            owners = [None] * len(starts) if documents is None else documents.tolist()
            spans = [
                Span(document, start, start + length, *source.packer.tokens.locate(start))
                for document, start, length in zip(
                    owners, starts.tolist(), lengths.tolist(), strict=True
                )
            ]
            everywhere = range(picks.slots.shape[1])
            where = everywhere if isinstance(part.where, slice) else part.where.tolist()
            for place, (first, last) in zip(where, pairwise(firsts.tolist()), strict=True):
                passes, row = int(picks.ordinals[at, place]) // source.rows, picks.rows[at, place]
                places[place] = RowPlace(source.name, passes, int(row), spans[first:last])
        return [places[place] for place in sorted(places)]

    def _picks_at(self, step: int) -> Picks:
        for picks in self._picks:
            if step in picks.steps:
                return picks
        picks = self._pick(step)
        self._picks = (picks, *self._picks[:2])  # reading ahead may be in a later one
        return picks

    def _parts(self, picks: Picks, step: int) -> list[_Part]:
        at = step - picks.steps.start
        slots, ordinals, rows = picks.slots[at], picks.ordinals[at], picks.rows[at]
        present = set(slots.tolist())
        parts = []
        for slot in present:
            source = picks.sources[slot]
            if (fetcher := self._fetchers.get(id(source))) is None:
                fetcher = RowFetcher(source, picks.ends[slot], self._boundaries, picks.sources)
                self._fetchers[id(source)] = fetcher
            where = slice(None) if len(present) == 1 else (slots == slot).nonzero()[0]
            parts.append(_Part(fetcher, where, rows[where], max(ordinals[where].tolist())))
        return parts

    def _start_early(self, step: int, count: int) -> None:
        """Start the next steps, for a caller that takes every step or, as a worker, every n-th."""
        stride = 1 if self._last_step is None else step - self._last_step
        if stride < 1 or stride not in (1, self._stride):
            count = 0
        self._last_step, self._stride = step, stride
        coming = range(step + stride, self._stop, stride)[:count] if count else range(0)
        # A source that this step lacks may have asked for more steps than `count`.
        early = {later: parts for later, parts in self._early.copy().items() if later > step}
        if stride != 1 and not count:
            early = {}
        with contextlib.suppress(TokenmillError):  # the step that has the fault will report it
            for later in coming:
                if later not in early:
                    parts = early[later] = self._parts(self._picks_at(later), later)
                    for part in parts:
                        if part.fetcher.steps_ahead(len(part.rows)):
                            part.fetch = part.fetcher.start(part.rows)
        self._early = early
