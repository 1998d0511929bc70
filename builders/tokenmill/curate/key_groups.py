"""The second step of `dedup`: find the entries that share a key, one range of keys at a time.

Each range is a unit, which reads its part of every record of hashes and sorts it in memory. Equal
exact keys are copies. Equal band keys make a bucket: some documents that are worth comparing.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.curate import key_ranges
from tokenmill.curate.minhash import HashedUnit, Hashing
from tokenmill.formats.protocol import Offsets
from tokenmill.order.permutation import subkeys
from tokenmill.parallel.records import Record, Sections, records_for
from tokenmill.parallel.units import Spread, Step, map_units

COPY = np.dtype([("rank", "<i8"), ("original", "<i8")])
# A bucket is named by a hash of its members, so that bands with the same members make one bucket.
MEMBER = np.dtype([("rank", "<i8"), ("bucket", "<u8"), ("size", "<i8"), ("last", "<i8")])


def group(job: Hashing, units: Sequence[HashedUnit], work: str, spread: Spread) -> list[Record]:
    """Make a record of the copies and buckets in each range of keys, and return those records."""
    entries = job.firsts[-1] * job.entries_a_document
    ranges = key_ranges.ranges_for(entries)
    records = records_for(work, "buckets", [job.keys, job.fixed], ranges)
    sizes = [entries // len(ranges)] * len(ranges)
    map_units(Step("grouping", group_range, (job, units), ranges, sizes, "hash"), records, spread)
    return records


def copies_in(record: Record) -> NDArray[np.void]:
    """Read each document that has the ids of an earlier one, with the first that has them."""
    return np.frombuffer(record.read(0, 1), COPY)


def members_in(record: Record) -> NDArray[np.void]:
    """Read a row for each document of each bucket, with the bucket's size and its last rank."""
    return np.frombuffer(record.read(1, 2), MEMBER)


def group_range(shared: tuple[Hashing, Sequence[HashedUnit]], keys: tuple[int, int]) -> Sections:
    job, units = shared
    key, check, rank = _recurring(job, units, *keys)
    # The entries of one key and check are those of exact copies, in order of rank.
    heads, sizes = key_ranges.equal_runs(key, check)
    originals = np.repeat(rank[heads], sizes)
    is_copy = (key & np.uint64(1) == 0) & (rank > originals) & (rank >= job.first_removable)
    copies = _rows(COPY, rank[is_copy], originals[is_copy])
    heads = heads[key[heads] & np.uint64(1) == 1]  # a copy is left out of its original's buckets
    return [copies.tobytes(), _members(key[heads], rank[heads], job.first_removable).tobytes()]


def _recurring(job: Hashing, units: Sequence[HashedUnit], low: int, high: int) -> list[Any]:
    """Return the key, check and rank of the entries whose key may recur, sorted by those three."""
    parts = [job.entries(unit, low, high) for unit in units]
    if job.bands:  # most of these many entries are unique, and it is quicker not to sort those
        fixed = sum(unit.rank < job.first_removable for unit in units)
        parts = key_ranges.that_may_recur(parts, fixed=fixed)
    entries = key_ranges.joined(parts)
    ranks = entries["place"] + np.repeat([unit.rank for unit in units], list(map(len, parts)))
    order = np.lexsort((entries["check"], entries["key"]))  # ranks ascend already
    return [entries["key"][order], entries["check"][order], ranks[order]]


def _members(keys: NDArray[np.uint64], ranks: Offsets, first_removable: int) -> NDArray[np.void]:
    """List the buckets of two or more documents of which one may go. Equal keys are adjacent."""
    heads, sizes = key_ranges.equal_runs(keys)
    names, lasts = np.add.reduceat(subkeys(0, ranks), heads), np.maximum.reduceat(ranks, heads)
    is_wanted = np.zeros(len(heads), np.bool_)
    is_wanted[np.unique(names, return_index=True)[1]] = True
    is_wanted &= (sizes > 1) & (lasts >= first_removable)
    facts = (np.repeat(each[is_wanted], sizes[is_wanted]) for each in (names, sizes, lasts))
    return _rows(MEMBER, ranks[np.repeat(is_wanted, sizes)], *facts)


def _rows(dtype: np.dtype[np.void], *columns: NDArray[Any]) -> NDArray[np.void]:
    return np.rec.fromarrays(list(columns), dtype=dtype)
