"""The third step of `dedup --passages`: check one unit's claims, and choose its cuts.

A claim counts only if the ids at both places are equal. What the true ones cover is shrunk to whole
lines or sentences. A cut that begins after a sentence ends before a space or a line's end, so the
words on its two sides never run together. One that ends inside a line leaves the line's end before
it, so a heading does not run into the sentence that follows.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenmill.curate.passages import job as jobs
from tokenmill.curate.passages.anchors import claim_records, claims_in
from tokenmill.curate.passages.job import PassageJob, ScannedUnit
from tokenmill.curate.passages.kernels import AFTER_LINE, measure, note_places
from tokenmill.curate.passages.spans import own_claims
from tokenmill.formats.protocol import Ids, Offsets
from tokenmill.parallel.records import Record, Sections, records_for
from tokenmill.parallel.units import Spread, Step, map_units
from tokenmill.ragged import batches_by_size
from tokenmill.tokenizer import TokenizerSpec
from tokenmill.tokenizer.decoding import check_ids, token_spellings
from tokenmill.tokens.placement import Placement, edges_of, runs

# All three are ranges of positions. `document` is a number in the source, and `is_bare` says that
# the document has next to nothing left after its cuts.
_RANGE = [("start", "<i8"), ("stop", "<i8"), ("document", "<i8")]
CUT = np.dtype([*_RANGE, ("twin", "<i8"), ("hash", "<u8"), ("is_bare", "?")])
REPEAT = np.dtype([*_RANGE, ("twin", "<i8"), ("is_bare", "?")])
FIRST_COPY = np.dtype(_RANGE)  # a token of text in a bare document that is no repeat

Rows = NDArray[np.void]

_LOOK_BACK = 8  # tokens, which hold the bytes that end a sentence


class UnitCuts(NamedTuple):
    unit: ScannedUnit
    record: Record

    def cuts(self) -> Rows:
        return np.frombuffer(self.record.read(0, 1), CUT)

    def repeats(self) -> Rows:
        return np.frombuffer(self.record.read(1, 2), REPEAT)

    def first_copies(self) -> Rows:
        return np.frombuffer(self.record.read(2, 3), FIRST_COPY)


def record_cuts(job: PassageJob, work: str, spread: Spread) -> list[UnitCuts]:
    numbers, units = range(len(job.units_to_cut)), job.units_to_cut
    records = records_for(work, "cuts", job.key, numbers)
    sizes = [unit.documents.tokens for unit in units]
    step = Step("cutting", _cut_unit, (job, claim_records(job, work)), numbers, sizes)
    map_units(step, records, spread)
    return list(map(UnitCuts, units, records))


def _cut_unit(shared: tuple[PassageJob, Sequence[Record]], number: int) -> Sections:
    job, records = shared
    unit = job.units_to_cut[number]
    claims = np.concatenate([own_claims(job, unit), *(claims_in(r, number) for r in records)])
    bounds = job.bounds(unit)
    starts, stops, twins = _true_repeats(job, _outside_masks(job, unit, bounds, claims))
    if not len(starts):
        return [b"", b"", b""]
    starts, stops = starts - unit.position, stops - unit.position

    def documents(offsets: Offsets) -> Offsets:
        return bounds.searchsorted(offsets, "right") - 1

    def rows(kind: np.dtype[np.void], low: Offsets, high: Offsets, *more: Any) -> bytes:
        ranges = low + unit.position, high + unit.position, documents(low) + unit.documents.first
        return np.rec.fromarrays([*ranges, *more], dtype=kind).tobytes()

    # Repeats that touch or overlap in one document cover one range.
    reach = np.maximum.accumulate(stops)
    begins = np.append(True, (starts[1:] > reach[:-1]) | (np.diff(documents(starts)) > 0))
    covered = starts[begins], reach[np.append(begins[1:], True)]
    lows, highs = _shrunk(job, unit, bounds, *covered)
    texts, hashes = _measured(job, unit, lows, highs)
    lows, highs, hashes = lows[texts > 0], highs[texts > 0], hashes[texts > 0]

    is_bare = np.zeros(len(bounds) - 1, np.bool_)
    is_bare[documents(lows)] = True
    left = _uncovered(bounds, lows, highs, is_bare)
    texts = np.bincount(documents(left[0]), _measured(job, unit, *left)[0], len(is_bare))
    is_bare &= texts < job.window // 5
    first, last = _uncovered(bounds, *covered, is_bare)
    has_text = _measured(job, unit, first, last)[0] > 0
    own = runs(first[has_text], (last - first)[has_text])
    own = own[_measured(job, unit, own, own + 1)[0] > 0]

    # A cut's twin is that of the repeat which holds its first token and reaches furthest.
    furthest = reach.searchsorted(reach[starts.searchsorted(lows, "right") - 1])
    of_cuts = twins[furthest] + lows - starts[furthest]
    return [
        rows(CUT, lows, highs, of_cuts, hashes, is_bare[documents(lows)]),
        rows(REPEAT, starts, stops, twins, is_bare[documents(starts)]),
        rows(FIRST_COPY, own, own + 1),
    ]


def _outside_masks(job: PassageJob, unit: ScannedUnit, bounds: Offsets, claims: Offsets) -> Offsets:
    """Drop the claims in documents that have a token which is no target."""
    if (mask := job.sources[unit.source].tokens.mask) is None:
        return claims
    is_masked, origin = np.zeros(len(bounds), np.bool_), unit.documents.start
    for start in range(0, unit.documents.tokens, jobs.BLOCK_TOKENS):
        block = mask[origin + start : min(origin + start + jobs.BLOCK_TOKENS, unit.documents.stop)]
        is_masked[bounds.searchsorted(np.flatnonzero(block == 0) + start, "right") - 1] = True
    return claims[~is_masked[bounds.searchsorted(claims[:, 0] - unit.position, "right") - 1]]


def _true_repeats(job: PassageJob, claims: Offsets) -> tuple[Offsets, Offsets, Offsets]:
    """Join the claims that go on from each other, and keep those whose ids equal their twin's."""
    starts, counts, twins = claims[np.argsort(claims[:, 0])].T
    if not len(starts):
        return starts, starts, twins
    goes_on = (np.diff(starts) == counts[:-1]) & (np.diff(twins) == counts[:-1])
    goes_on &= np.diff(starts // jobs.BLOCK_TOKENS) == 0  # so that no one range is huge
    heads = np.flatnonzero(np.append(True, ~goes_on))
    starts, twins = starts[heads], twins[heads]
    lengths = np.add.reduceat(counts, heads) + job.window - 1
    is_true = np.empty(len(starts), np.bool_)
    for batch in batches_by_size(edges_of(lengths), 4 * jobs.BLOCK_TOKENS):
        ours, theirs = (job.read(each[batch], lengths[batch]) for each in (starts, twins))
        is_true[batch] = np.logical_and.reduceat(ours.values == theirs.values, ours.offsets[:-1])
    return starts[is_true], (starts + lengths)[is_true], twins[is_true]


def _uncovered(
    bounds: Offsets, lows: Offsets, highs: Offsets, wanted: NDArray[np.bool_]
) -> tuple[Offsets, Offsets]:
    """Return the ranges of the `wanted` documents that lie outside `lows` to `highs`."""
    whole = Placement(bounds[:-1], np.diff(bounds), np.arange(len(wanted)))
    left = whole.without(lows, highs).take(np.flatnonzero(wanted))
    return left.starts, left.starts + left.sizes


def _by_block(
    job: PassageJob, unit: ScannedUnit, lows: Offsets, highs: Offsets
) -> Iterator[tuple[Ids, int, slice, Offsets, Offsets]]:
    """Yield each block's ids and their offset, and the ranges that meet it, counted in them."""
    for start in range(0, unit.documents.tokens, jobs.BLOCK_TOKENS):
        stop = start + jobs.BLOCK_TOKENS
        among = slice(highs.searchsorted(start, "right"), lows.searchsorted(stop))
        if among.start >= among.stop:
            continue
        first, ids = job.block(unit, start, _LOOK_BACK, 1)
        check_ids(job.tokenizer, ids)
        inside = (edges[among].clip(start, stop) - first for edges in (lows, highs))
        yield ids, first, among, next(inside), next(inside)


def _shrunk(
    job: PassageJob, unit: ScannedUnit, bounds: Offsets, lows: Offsets, highs: Offsets
) -> tuple[Offsets, Offsets]:
    """Shrink ranges to whole lines or sentences, and drop those of which nothing is left."""
    found = np.full((len(lows), 6), -1, np.int64)
    begins_text, ends_text = np.isin(lows, bounds), np.isin(highs, bounds)
    spellings = _spelling_table(job.tokenizer)[0]
    for ids, shift, among, low, high in _by_block(job, unit, lows, highs):
        # A repeat holds no EOS or BOS, so one beside the block's share of it is beside the whole.
        begins_text[among] |= job.is_mark(unit.source, ids.take(low - 1, mode="clip"))
        ends_text[among] |= job.is_mark(unit.source, ids.take(high, mode="clip"))
        note_places(ids, low, high, spellings, shift, found[among])
    starts, kinds, after_line, after_sentence, before_line_end, next_line = found.T
    before_space = np.maximum(after_sentence, before_line_end)
    starts[begins_text], kinds[begins_text] = lows[begins_text], AFTER_LINE
    before_space[ends_text] = highs[ends_text]
    stops = np.where(kinds == AFTER_LINE, np.maximum(after_line, before_space), before_space)
    ends_in_a_line = (stops == after_sentence) & ~ends_text
    starts = np.where(ends_in_a_line & ~begins_text & (next_line >= 0), next_line, starts)
    is_left = (starts >= 0) & (starts < stops)
    return starts[is_left], stops[is_left]


def _measured(
    job: PassageJob, unit: ScannedUnit, lows: Offsets, highs: Offsets
) -> tuple[Offsets, NDArray[np.uint64]]:
    """Return how many tokens of each range are neither blank nor special, and a hash of each."""
    found, is_text = np.zeros((len(lows), 2), np.uint64), _spelling_table(job.tokenizer)[1]
    for ids, _, among, low, high in _by_block(job, unit, lows, highs):
        measure(ids, low, high, is_text, found[among])
    return found[:, 0].astype(np.int64), found[:, 1]


@lru_cache(maxsize=1)
def _spelling_table(spec: TokenizerSpec) -> tuple[Offsets, NDArray[np.bool_]]:
    """Return what `note_places` needs of each token's bytes, and whether each token is text."""
    spellings = token_spellings(spec)
    padded = np.append(spellings.values, 0).astype(np.int64)
    starts, stops, lengths = spellings.offsets[:-1], spellings.offsets[1:], spellings.lengths
    table = np.zeros((len(spellings), 3), np.int64)
    for n in range(2):
        table[:, 0] |= np.where(lengths > n, padded.take(starts + n, mode="clip"), 0) << 8 * (1 - n)
    for n in range(6):
        table[:, 1] |= np.where(lengths > n, padded.take(stops - 1 - n, mode="clip"), 0) << 8 * n
    table[:, 2] = np.minimum(lengths, 6)
    is_text = np.zeros(len(spellings), np.bool_)
    is_text[spellings.rows_at(np.flatnonzero(spellings.values > ord(" ")))] = True
    is_text[[mark for mark in (spec.eos_id, spec.bos_id) if mark is not None]] = False
    return table, is_text
