"""The third step of `dedup`: compare the documents of each bucket, and decide which go.

Documents are taken in order of rank. Each is compared, by its true shingles, with at most
`MAX_CANDIDATES` earlier ones that stay. So no document goes for its likeness to one that has gone,
and the time is linear however full the buckets are.

Documents that buckets link, directly or through others, are a family. No family affects another,
so a unit is some whole families. It reads its buckets in lots, since one family may be vast.
"""

from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import groupby, pairwise
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from tokenmill.curate.bands import MAX_CANDIDATES
from tokenmill.curate.key_groups import MEMBER, members_in
from tokenmill.curate.minhash import HashedSource, Hashing
from tokenmill.curate.shingles import Profile, shingle, similarity
from tokenmill.curate.sketches import join_groups
from tokenmill.formats.protocol import Ids, Offsets, Tokens
from tokenmill.parallel.records import Record, Sections, records_for
from tokenmill.parallel.units import Spread, Step, map_units
from tokenmill.ragged import Ragged

LOT_DOCUMENTS = 1 << 12

NEAR = np.dtype([("rank", "<i8"), ("twin", "<i8"), ("similarity", "<f8")])

_PLACED = np.dtype([("place", "<i8"), *MEMBER.descr])  # `place` orders by family, then by rank
_LOTS_WANTED = 4096
_READ_DOCUMENTS, _READ_TOKENS = 256, 1 << 20
_INDEX_PAGE, _INDEX_PAGES = 1024, 2048  # documents whose bounds are read together, and pages kept
_CACHED_BYTES = 128 << 20
_DOCUMENTS_A_PROCESS = 20_000


def compare(
    job: Hashing, buckets: Sequence[Record], threshold: float, work: str, spread: Spread
) -> tuple[NDArray[np.void], int]:
    """Return the near duplicates in order of rank, and how many documents met the cap and stay."""
    ranks, families = _families(job, buckets)
    order = np.argsort(families, kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    # A unit begins with the family that holds the first document of a lot.
    lot, families = max(LOT_DOCUMENTS, len(order) // _LOTS_WANTED), families[order]
    unit_edges = sorted({*families.searchsorted(families[::lot]).tolist(), len(order)})
    lot_edges = np.array(sorted({*unit_edges, *range(0, len(order), lot)}))

    key = [job.keys, job.fixed, threshold, lot, len(buckets)]
    lots = records_for(work, "lots", key, range(len(buckets) if len(order) else 0))
    for source, record in zip(buckets, lots, strict=False):
        if not record.exists():
            record.write(_into_lots(members_in(source), ranks, places, lot_edges))
    units = list(pairwise(lot_edges.searchsorted(unit_edges).tolist()))
    records, sizes = records_for(work, "twins", key, units), np.diff(unit_edges).tolist()
    shared = job, lots, threshold
    step = Step("comparing", compare_lots, shared, units, sizes, "doc", _DOCUMENTS_A_PROCESS)
    map_units(step, records, spread)
    near = np.frombuffer(b"".join(record.read(0, 1) for record in records), NEAR)
    return near[np.argsort(near["rank"])], sum(int(record.read(1, 2)) for record in records)


def _families(job: Hashing, buckets: Sequence[Record]) -> tuple[Offsets, Offsets]:
    """Return the ranks that are in any bucket, ascending, and a number for each one's family."""
    is_member = np.zeros(job.firsts[-1], np.bool_)
    for record in buckets:
        is_member[members_in(record)["rank"]] = True
    ranks = np.flatnonzero(is_member)
    parents = np.arange(len(ranks))
    for members in map(members_in, buckets if len(ranks) else ()):
        join_groups(parents, *(ranks.searchsorted(members[name]) for name in ("rank", "last")))
    while (parents != (above := parents[parents])).any():
        parents = above
    return ranks, parents


def _into_lots(
    members: NDArray[np.void], ranks: Offsets, places: Offsets, edges: Offsets
) -> Sections:
    rows = np.empty(len(members), _PLACED)
    rows[list(MEMBER.names or ())] = members
    rows["place"] = places[ranks.searchsorted(members["rank"])]
    rows = rows.take(np.argsort(rows["place"]))
    return [rows[a:b].tobytes() for a, b in pairwise(rows["place"].searchsorted(edges).tolist())]


def compare_lots(
    shared: tuple[Hashing, Sequence[Record], float], lots: tuple[int, int]
) -> Sections:
    job, records, threshold = shared
    judge = _Judge(job, threshold)
    for lot in range(*lots):
        rows = np.frombuffer(b"".join(record.read(lot, lot + 1) for record in records), _PLACED)
        # A small bucket comes first, as it says more: a large one holds the pages of a template.
        rows = rows.take(np.lexsort((rows["bucket"], rows["size"], rows["place"])))
        rows = rows.compress(np.append(True, rows[1:] != rows[:-1]))
        starts = np.flatnonzero(np.diff(rows["place"], prepend=-1))[::_READ_DOCUMENTS]
        for some in np.split(rows, starts[1:]):
            judge.take(some)
    return [np.array(judge.near, NEAR).tobytes(), str(judge.capped).encode()]


class _Judge:
    """Takes the documents of whole families in order, and notes those that go."""

    def __init__(self, job: Hashing, threshold: float) -> None:
        self._first_removable, self._threshold = job.first_removable, threshold
        self._profiles, self._only_with_fixed = _Profiles(job), job.only_with_fixed
        self._staying: dict[int, list[int]] = {}  # by bucket, until its last member is past
        self.near: list[tuple[int, int, float]] = []
        self.capped = 0

    def take(self, rows: NDArray[np.void]) -> None:
        # Few of the fixed documents in a large bucket are ever compared with.
        is_likely = (rows["rank"] >= self._first_removable) | (rows["size"] <= MAX_CANDIDATES)
        self._profiles.expect(list(dict.fromkeys(rows["rank"][is_likely].tolist())))
        columns = (rows[name].tolist() for name in ("rank", "bucket", "last"))
        for rank, own in groupby(zip(*columns, strict=True), itemgetter(0)):
            buckets = list(own)
            is_fixed = rank < self._first_removable
            stays = is_fixed or not self._has_twin(rank, buckets)
            may_be_a_twin = is_fixed or (stays and not self._only_with_fixed)
            for _, bucket, last in buckets:
                if rank == last:
                    self._staying.pop(bucket, None)
                elif may_be_a_twin and len(self._staying.setdefault(bucket, [])) <= MAX_CANDIDATES:
                    self._staying[bucket].append(rank)

    def _has_twin(self, rank: int, buckets: list[tuple[int, ...]]) -> bool:
        candidates: dict[int, None] = {}
        for _, bucket, _ in buckets:
            candidates |= dict.fromkeys(self._staying.get(bucket, ()))
            if len(candidates) > MAX_CANDIDATES:
                break
        if not candidates:
            return False
        own = self._profiles.of(rank)
        for other in list(candidates)[:MAX_CANDIDATES]:
            found = similarity(own, self._profiles.of(other), self._threshold)
            if found >= self._threshold:
                self.near.append((rank, other, found))
                return True
        self.capped += len(candidates) > MAX_CANDIDATES
        return False


class _Profiles:
    """Documents' profiles by rank. They are made in batches, and the latest used are kept."""

    def __init__(self, job: Hashing) -> None:
        self._job = job
        self._cache: OrderedDict[int, Profile] = OrderedDict()
        self._bytes = 0
        self._expected: list[int] = []
        self._bounds = lru_cache(_INDEX_PAGES)(partial(_page_of_bounds, job))

    def expect(self, ranks: list[int]) -> None:
        """Say which documents will be asked for next, in order, so that they are read together."""
        self._expected = ranks

    def of(self, rank: int) -> Profile:
        if rank not in self._cache:
            self._load(rank)
        self._cache.move_to_end(rank)
        return self._cache[rank]

    def _load(self, rank: int) -> None:
        """Read a document, and as many of the expected ones as make a batch."""
        while self._bytes > _CACHED_BYTES:
            self._bytes -= self._cache.popitem(last=False)[1].nbytes
        spans: dict[int, list[tuple[int, int, int]]] = {}  # each rank, start and stop, by source
        coming, tokens = [rank, *(r for r in self._expected if r != rank)], 0
        while coming and tokens < _READ_TOKENS:
            if (next_rank := coming.pop(0)) not in self._cache:
                place = bisect_right(self._job.firsts, next_rank) - 1
                page, at = divmod(next_rank - self._job.firsts[place], _INDEX_PAGE)
                start, stop = self._bounds(place, page)[at : at + 2].tolist()
                spans.setdefault(place, []).append((next_rank, start, stop))
                tokens += stop - start
        self._expected = coming
        for place, own in spans.items():
            ranks, starts, stops = np.array(sorted(own)).T.copy()
            profiles = _profiles(self._job.sources[place], starts, stops - starts)
            for each, profile in zip(ranks.tolist(), profiles, strict=True):
                self._cache[each] = profile
                self._bytes += profile.nbytes


def _page_of_bounds(job: Hashing, source: int, page: int) -> Offsets:
    tokens, first = job.sources[source].tokens, page * _INDEX_PAGE
    return tokens.bounds(first, min(first + _INDEX_PAGE, tokens.num_documents or 0))


def _profiles(source: HashedSource, starts: Offsets, lengths: Offsets) -> Iterator[Profile]:
    def read(tokens: Tokens) -> Ids:
        values: Ids = np.empty(lengths.sum(), tokens.dtype)
        tokens.read_ranges(starts, lengths, values)
        return values

    ids = Ragged.from_lengths(read(source.tokens), lengths)
    mask = None if source.tokens.mask is None else read(source.tokens.mask)
    bodies = source.bodies(ids.values, ids.offsets)
    return shingle(source.tokenizer, ids.values, *bodies, mask).profiles()
