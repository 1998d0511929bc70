"""The last step of `dedup --passages`: make a choice of the cuts, with the evidence for each.

A document with next to nothing left goes whole. It stays, though, if that little is the first copy
of something that was cut from a document that stays, for then the text would be lost altogether.
"""

import bisect
import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tokenmill import storage
from tokenmill.curate import removed
from tokenmill.curate.candidates import Candidates, Chunk, places_in
from tokenmill.curate.choice import Choice, Cuts
from tokenmill.curate.passages.claims import CUT, FIRST_COPY, REPEAT, Rows, UnitCuts
from tokenmill.curate.passages.job import PassageJob
from tokenmill.curate.ranking import SourceName, twin_columns
from tokenmill.curate.tally import PASSAGE
from tokenmill.formats.protocol import Offsets
from tokenmill.splits import TRAIN
from tokenmill.tokenizer import decode
from tokenmill.tokens.placement import runs
from tokenmill.tokens.view_tokens import view_under

NOTHING_LEFT = "repeated passages"  # the reason of a document that goes whole

# A cut with its own place and its twin's as `removed.parquet` gives them: in documents of the base.
_NAMED = np.dtype(
    [(name, "<i8") for name in ("start", "stop", "number", "offset")]
    + [(name, "<i8") for name in ("twin_place", "twin_number", "twin_offset")]
)
_CUTS_AT_ONCE, _PASSAGES_COUNTED = 1 << 21, 1 << 18


class Chooser:
    """`names` are those of the job's sources, of which the first `fixed` are not candidates."""

    def __init__(
        self, candidates: Candidates, job: PassageJob, names: Sequence[SourceName], fixed: int
    ) -> None:
        self._candidates, self._job, self._fixed = candidates, job, fixed
        self._places = {name.source: n for n, name in enumerate(names) if n >= fixed}
        in_base = [SourceName(None, TRAIN, name) for name in candidates.base_sources]
        self._twin_names = [*names[:fixed], *in_base]
        self._commonest, self._counts = np.empty(0, CUT), np.empty(0, np.int64)

    def choice(self, found: Sequence[UnitCuts], work: str) -> Choice:
        """Make the choice, which reads its cuts from a file in `work`."""
        gone = self._documents_that_go(found)
        firsts = [np.empty(0, _NAMED)]  # the first cut of each document that goes
        with storage.atomic_write(path := os.path.join(work, "named", "cuts")) as file:
            for cuts in _in_batches(found):
                self._count(cuts)
                numbers = self._numbers(cuts)
                goes = np.isin(numbers, gone)
                is_named = ~goes | (np.diff(numbers, prepend=-1) != 0)
                named = self._named(cuts[is_named])
                file.write(named[~goes[is_named]].tobytes())
                firsts.append(named[goes[is_named]])
                firsts[-1]["number"] = numbers[goes & is_named]  # among the candidates
        evidence = np.concatenate(firsts)
        evidence = evidence[np.argsort(evidence["number"])]
        choice = Choice.of_all(self._candidates)
        if len(gone):
            choice.labels[gone] = choice.label_for(NOTHING_LEFT)
        choice.evidence = lambda numbers: self._twins(evidence[gone.searchsorted(numbers)])
        if os.path.getsize(path):
            stored = np.memmap(path, _NAMED, "r")
            choice.cuts = lambda chunk: self._cuts_in(chunk, stored)
        return choice

    def commonest(self, count: int) -> list[dict[str, Any]]:
        """Return the passages that were cut most often, each with its text."""
        order = np.argsort(-self._counts, kind="stable")[:count]
        found = []
        for cut, times in zip(self._commonest[order], self._counts[order].tolist(), strict=True):
            size = int(cut["stop"] - cut["start"])
            ids = self._job.read(np.array([cut["start"]]), np.array([min(size, 1024)])).values
            found.append({"times": times, "tokens": size, "text": decode(self._job.tokenizer, ids)})
        return found

    def _count(self, cuts: Rows) -> None:
        """Count equal cuts. Past a limit the rarest are forgotten, so a count is a lower bound."""
        cuts = np.concatenate([self._commonest, cuts])
        _, firsts, back = np.unique(cuts["hash"], return_index=True, return_inverse=True)
        counts = np.bincount(back)
        counts[back[: len(self._counts)]] += self._counts - 1
        kept = np.argsort(-counts, kind="stable")[:_PASSAGES_COUNTED]
        self._commonest, self._counts = cuts[firsts[kept]], counts[kept]

    def _numbers(self, rows: Rows) -> Offsets:
        """Return the number among the candidates of the document that each range lies in."""
        firsts = np.zeros(len(self._job.sources), np.int64)
        for name, place in self._places.items():
            firsts[place] = self._candidates.firsts[name or ""]
        numbers: Offsets = firsts[self._job.source_at(rows["start"])] + rows["document"]
        return numbers

    def _documents_that_go(self, found: Sequence[UnitCuts]) -> Offsets:
        """Return the numbers, in order, of the bare documents on which no cut that stays relies."""
        bare = np.concatenate([np.empty(0, REPEAT), *(_bare(unit.repeats()) for unit in found)])
        own = np.concatenate([np.empty(0, FIRST_COPY), *(unit.first_copies() for unit in found)])
        of_bare, of_own = self._numbers(bare), self._numbers(own)
        is_needed, is_followed = np.zeros(len(own), np.bool_), np.zeros(len(bare), np.bool_)
        is_reached = is_followed.copy()
        reach = np.maximum.accumulate(bare["stop"]) if len(bare) else bare["stop"]

        def rely_on_twins(repeats: Rows) -> None:
            lows, highs = repeats["twin"], repeats["twin"] + repeats["stop"] - repeats["start"]
            is_needed[_touched(own["start"], own["stop"], lows, highs)] = True
            is_reached[_touched(bare["start"], reach, lows, highs)] = True

        for unit in found if len(own) else ():
            repeats = unit.repeats()
            rely_on_twins(repeats[~repeats["is_bare"]])
        # A twin may itself be a repeat in a bare document, and then it is its twin that is needed.
        while (due := (is_reached | np.isin(of_bare, of_own[is_needed])) & ~is_followed).any():
            is_followed |= due
            rely_on_twins(bare[due])
        return np.setdiff1d(of_bare, of_own[is_needed])

    def _named(self, cuts: Rows) -> Rows:
        named = np.empty(len(cuts), _NAMED)
        named["start"], named["stop"] = cuts["start"], cuts["stop"]
        _, named["number"], named["offset"] = self._in_documents(cuts["start"])
        places, numbers, named["twin_offset"] = self._in_documents(cuts["twin"])
        is_own = places >= self._fixed
        in_base, numbers[is_own] = self._candidates.by_base_source(numbers[is_own])
        places[is_own] = self._fixed + in_base
        named["twin_place"], named["twin_number"] = places, numbers
        return named

    def _in_documents(self, positions: Offsets) -> tuple[Offsets, Offsets, Offsets]:
        """Return each position's source, its document, and its offset in that document.

        A candidate's document is numbered through the whole base.
        """
        job, places = self._job, self._job.source_at(positions)
        offsets, numbers = positions - job.starts[places], np.empty_like(positions)
        order = np.argsort(places, kind="stable")
        origins = {
            place: self._candidates.starts[name or ""] for name, place in self._places.items()
        }
        for rows in (
            np.split(order, np.flatnonzero(np.diff(places[order])) + 1) if len(order) else ()
        ):
            tokens = job.sources[place := int(places[rows[0]])].tokens
            if place < self._fixed:
                numbers[rows], offsets[rows] = places_in(tokens, offsets[rows])
            elif (view := view_under(tokens)) is not None:
                offsets[rows] = view.base_ranges(offsets[rows], np.ones_like(rows))[0]
            else:
                offsets[rows] += origins[place]
        is_own = places >= self._fixed
        numbers[is_own], offsets[is_own] = places_in(
            self._candidates.base_documents, offsets[is_own]
        )
        return places, numbers, offsets

    def _twins(self, named: Rows) -> dict[str, Any]:
        places, numbers = named["twin_place"].copy(), named["twin_number"].copy()
        columns = twin_columns(self._twin_names, places, numbers)
        return columns | {"twin_offset": named["twin_offset"]}

    def _cuts_in(self, chunk: Chunk, stored: Rows) -> Cuts:
        origin = self._job.starts[self._places[chunk.source]]
        first, last = (
            bisect.bisect_left(stored["start"], origin + chunk.bounds[n]) for n in (0, -1)
        )
        named = np.array(stored[first:last])
        rows = removed.named(self._candidates, named["number"].copy()) | self._twins(named)
        rows["reason"] = removed.words([PASSAGE], np.zeros(len(named), np.int64))
        rows["offset"] = named["offset"]
        rows["stop"] = named["offset"] + named["stop"] - named["start"]
        return Cuts(named["start"] - origin, named["stop"] - origin, rows)


def _bare(rows: Rows) -> Rows:
    return rows.compress(rows["is_bare"])


def _in_batches(found: Sequence[UnitCuts]) -> Iterator[Rows]:
    """Yield the cuts of whole units, many at a time, since naming them is a pass over the index."""
    held: list[Rows] = []
    for unit in found:
        held.append(unit.cuts())
        if sum(map(len, held)) >= _CUTS_AT_ONCE or unit is found[-1]:
            yield np.concatenate(held)
            held = []


def _touched(starts: Offsets, stops: Offsets, lows: Offsets, highs: Offsets) -> Offsets:
    """Return those of some ranges, whose starts and stops ascend, that meet `lows` to `highs`."""
    firsts, lasts = np.sort(stops.searchsorted(lows, "right")), np.sort(starts.searchsorted(highs))
    lasts = np.minimum(lasts, np.append(firsts[1:], len(starts)))  # so that none comes twice
    return runs(firsts, np.maximum(lasts - firsts, 0))
