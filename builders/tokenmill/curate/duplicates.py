"""The second half of `dedup`: group the signatures, and decide who goes.

DuckDB finds the exact copies, and then the buckets: sets of documents that agree on a band. The
documents that are in any bucket are then taken in order of rank. Each is compared, by its true
shingles, with at most `MAX_CANDIDATES` earlier ones that stay. So no document goes for its likeness
to one that has gone, and the time is linear however full the buckets are.
"""

from array import array
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenmill.curate.database import ArrowScan, batches_of, connect
from tokenmill.curate.minhash import EXACT_COLUMNS, Signatures, Unit
from tokenmill.curate.shingles import Hashes, bodies, shingle_set, similarities
from tokenmill.documents import arrays
from tokenmill.formats.protocol import Offsets
from tokenmill.report import progress

MAX_CANDIDATES = 32

_ROWS = 1 << 16
_CACHED_BYTES = 128 << 20


class Duplicates(NamedTuple):
    """The documents that go, in order of rank, each with a twin that stays."""

    ranks: Offsets
    twins: Offsets
    similarities: NDArray[np.float64]
    is_exact: NDArray[np.bool_]
    capped: int  # documents that stay, and had more candidates than were compared


def find_duplicates(
    job: Signatures, units: Sequence[Unit], held_out: int, threshold: float
) -> Duplicates:
    """The first `held_out` ranks always stay."""
    is_copy = np.zeros(sum(unit.last - unit.first for unit in units), np.bool_)
    near = _Verifier(job, held_out, threshold)
    with connect(job.folder) as (database, _):
        with _hashes(job, units, range(EXACT_COLUMNS), is_copy).scanned(database, "hashes"):
            copies, originals = _exact_copies(database)
        is_copy[copies] = True
        if job.bands:
            _make_buckets(database, job, units, is_copy)
            near.take(database)
    copies, originals = copies[copies >= held_out], originals[copies >= held_out]
    ranks, twins = (np.array(numbers, np.int64) for numbers in (near.ranks, near.twins))
    # A copy of a document that goes is as like that one's twin.
    alike, found = np.ones(len(copies)), np.array(near.similarities, np.float64)
    follows = np.isin(originals, ranks)
    places = ranks.searchsorted(originals[follows])
    originals[follows], alike[follows] = twins[places], found[places]
    order = np.argsort(gone := np.append(ranks, copies))
    return Duplicates(
        gone[order],
        np.append(twins, originals)[order],
        np.append(found, alike)[order],
        np.append(np.zeros(len(ranks), np.bool_), ~follows)[order],
        near.capped,
    )


def _hashes(
    job: Signatures, units: Sequence[Unit], columns: range, left_out: NDArray[np.bool_]
) -> ArrowScan:
    """The rank, and these columns as h0 and h1, of each document that can be compared."""
    names = ["rank", *(f"h{place}" for place in range(len(columns)))]

    def batches() -> Iterator[pa.RecordBatch]:
        for unit in units:
            hashes = [job.column(unit, number).view(np.int64) for number in columns]
            (wanted,) = ((hashes[0] != 0) & ~left_out[unit.rank :][: len(hashes[0])]).nonzero()
            values = [wanted + unit.rank, *(column[wanted] for column in hashes)]
            yield pa.record_batch(list(map(arrays.from_integers, values)), names=names)

    return ArrowScan(pa.schema(dict.fromkeys(names, pa.int64())), batches)


def _exact_copies(database: Any) -> tuple[Offsets, Offsets]:
    """Each document that has the body of an earlier one, and the first that has it."""
    firsts = "SELECT h0, h1, min(rank) AS first FROM hashes GROUP BY ALL HAVING count(*) > 1"
    database.execute(f"CREATE TEMP TABLE firsts AS {firsts}")
    query = "SELECT rank, first FROM hashes JOIN firsts USING (h0, h1) WHERE rank > first"
    pairs = [
        np.stack(list(map(arrays.integers, b.columns))) for b in batches_of(database, query, _ROWS)
    ]
    database.execute("DROP TABLE firsts")
    copies, originals = np.hstack([np.empty((2, 0), np.int64), *pairs])
    return copies, originals


def _make_buckets(
    database: Any, job: Signatures, units: Sequence[Unit], is_copy: NDArray[np.bool_]
) -> None:
    """A bucket is named by a hash of its members, so that two bands with the same make one."""
    columns = "rank BIGINT, bucket UBIGINT, size BIGINT, last BIGINT"
    database.execute(f"CREATE TEMP TABLE members ({columns})")
    with progress("grouping", job.columns - EXACT_COLUMNS, "band") as advance:
        for band in range(EXACT_COLUMNS, job.columns):
            with _hashes(job, units, range(band, band + 1), is_copy).scanned(database, "hashes"):
                database.execute(
                    "CREATE OR REPLACE TEMP TABLE shared AS "
                    "SELECT h0 FROM hashes GROUP BY h0 HAVING count(*) > 1"
                )
                database.execute(
                    "INSERT INTO members SELECT rank, bit_xor(hash(rank, rank)) OVER alike, "
                    "count(*) OVER alike, max(rank) OVER alike "
                    "FROM hashes SEMI JOIN shared USING (h0) WINDOW alike AS (PARTITION BY h0)"
                )
            advance(1)


class _Verifier:
    """Takes the documents of the buckets in order, and notes those that go."""

    def __init__(self, job: Signatures, held_out: int, threshold: float) -> None:
        self._job, self._held_out, self._threshold = job, held_out, threshold
        counts = (tokens.num_documents or 0 for tokens in job.sources)
        self._firsts = list(accumulate(counts, initial=0))
        self._staying: dict[int, tuple[int, ...]] = {}  # by bucket, until its last member is past
        self._cache: OrderedDict[int, Hashes] = OrderedDict()
        self._cached_bytes = 0
        self.ranks, self.twins, self.similarities = array("q"), array("q"), array("d")
        self.capped = 0

    def take(self, database: Any) -> None:
        ((count,),) = database.execute("SELECT count(DISTINCT rank) FROM members").fetchall()
        query = "SELECT DISTINCT rank, size, bucket, last FROM members ORDER BY rank"
        batches = batches_of(database, query, _ROWS)
        columns = ([arrays.integers(c).tolist() for c in batch.columns] for batch in batches)
        rows = (row for each in columns for row in zip(*each, strict=True))
        with progress("comparing", count, "doc") as advance:
            for rank, own in groupby(rows, itemgetter(0)):
                self._decide(rank, list(own))
                advance(1)

    def _decide(self, rank: int, buckets: list[tuple[int, ...]]) -> None:
        # A small bucket says more: a large one holds all the pages of some template.
        earlier = sorted((size, self._staying.get(bucket, ())) for _, size, bucket, _ in buckets)
        candidates = list(dict.fromkeys(other for _, others in earlier for other in others))
        stays = rank < self._held_out or not self._has_twin(rank, candidates[:MAX_CANDIDATES])
        self.capped += stays and rank >= self._held_out and len(candidates) > MAX_CANDIDATES
        for _, _, bucket, last in buckets:
            if rank == last:
                self._staying.pop(bucket, None)
            elif stays and len(others := self._staying.get(bucket, ())) <= MAX_CANDIDATES:
                self._staying[bucket] = (*others, rank)

    def _has_twin(self, rank: int, candidates: list[int]) -> bool:
        for some in filter(None, (candidates[:1], candidates[1:])):  # the first is usually it
            found = similarities(self._shingles(rank), list(map(self._shingles, some)))
            if found[best := int(found.argmax())] >= self._threshold:
                self.ranks.append(rank)
                self.twins.append(some[best])
                self.similarities.append(found[best])
                return True
        return False

    def _shingles(self, rank: int) -> Hashes:
        if (found := self._cache.get(rank)) is not None:
            self._cache.move_to_end(rank)
            return found
        side = self._job.side(source := bisect_right(self._firsts, rank) - 1)
        block = side.document(rank - self._firsts[source])
        mask = side.tokens.mask
        body = (
            block.ids[block.starts[0] : block.stops[0]]
            if mask is None
            else bodies(block, mask).values
        )
        found = self._cache[rank] = shingle_set(body)
        self._cached_bytes += found.nbytes + 256
        while self._cached_bytes > _CACHED_BYTES:
            self._cached_bytes -= self._cache.popitem(last=False)[1].nbytes + 256
        return found
