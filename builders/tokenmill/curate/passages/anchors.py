"""The second step of `dedup --passages`: match the spans that share an anchor.

Each range of keys is a unit, sorted in memory. A span that equals an earlier one is claimed whole.
Only where an anchor has several different spans are their ids read, and matched window by window.
The record has a section of claims for each unit that may be cut.
"""

from itertools import pairwise

import numpy as np

from tokenmill.curate import key_ranges
from tokenmill.curate.passages.job import PassageJob
from tokenmill.curate.passages.kernels import COUNT_BITS, match_windows
from tokenmill.curate.passages.spans import expected_spans, spans_in
from tokenmill.formats.protocol import Offsets
from tokenmill.parallel.records import Record, Sections, records_for
from tokenmill.parallel.units import Spread, Step, map_units
from tokenmill.ragged import batches_by_size
from tokenmill.tokens.placement import edges_of, runs

_SPANS_AT_ONCE = 1 << 18


def claim_records(job: PassageJob, work: str) -> list[Record]:
    return records_for(work, "claims", job.key, _ranges(job))


def record_claims(job: PassageJob, work: str, spread: Spread) -> None:
    ranges = _ranges(job)
    sizes = [int(job.starts[-1]) // len(ranges)] * len(ranges)
    map_units(Step("matching", _match_range, job, ranges, sizes), claim_records(job, work), spread)


def claims_in(record: Record, unit: int) -> Offsets:
    """Read rows of a position, a count of windows from there on, and the position of their twin."""
    return np.frombuffer(record.read(unit, unit + 1), "<i8").reshape(-1, 3)


def _ranges(job: PassageJob) -> list[tuple[int, int]]:
    return key_ranges.ranges_for(expected_spans(job, int(job.starts[-1])))


def _match_range(job: PassageJob, keys: tuple[int, int]) -> Sections:
    parts = [spans_in(job, unit, *keys) for unit in job.units]
    parts = key_ranges.that_may_recur(parts, ignored_bits=COUNT_BITS)
    entries = key_ranges.joined(parts)
    origins = np.repeat([unit.position for unit in job.units], list(map(len, parts)))
    order = np.lexsort((entries["check"], entries["key"]))  # positions ascend already
    key, positions = entries["key"][order], (entries["place"] + origins)[order]
    counts = (key & np.uint64((1 << COUNT_BITS) - 1)).astype(np.int64)
    heads, sizes = key_ranges.equal_runs(key, entries["check"][order])
    twins = np.repeat(positions[heads], sizes)
    whole = np.stack([positions, counts, twins], 1)[positions > twins]
    anchors = key[heads] >> np.uint64(COUNT_BITS)
    claims = np.concatenate([whole, *_by_window(job, anchors, positions[heads], counts[heads])])
    claims = claims[job.may_be_cut(claims[:, 0])]
    claims = claims[np.argsort(claims[:, 0])].astype("<i8")
    edges = claims[:, 0].searchsorted([unit.position for unit in job.units_to_cut]).tolist()
    return [claims[first:last].tobytes() for first, last in pairwise([*edges, len(claims)])]


def _by_window(
    job: PassageJob, anchors: np.ndarray, positions: Offsets, counts: Offsets
) -> list[Offsets]:
    """Match the windows of different spans that have one anchor. Equal `anchors` are adjacent."""
    if not len(anchors):
        return []
    heads, sizes = key_ranges.equal_runs(anchors)
    is_wanted = (sizes > 1) & np.logical_or.reduceat(job.may_be_cut(positions), heads)
    heads, sizes, found = heads[is_wanted], sizes[is_wanted], []
    for batch in batches_by_size(edges_of(sizes), _SPANS_AT_ONCE):
        spans = runs(heads[batch], sizes[batch])
        spans = spans[np.lexsort((positions[spans], anchors[spans]))]
        ids = job.read(positions[spans], counts[spans] + job.window - 1)
        groups = edges_of(sizes[batch])
        found.append(match_windows(ids.values, ids.offsets, positions[spans], groups, job.window))
    return found
