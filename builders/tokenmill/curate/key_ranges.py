"""Group hashes across all the units of a corpus, one range of keys at a time.

Each unit's record keeps its entries in sections, by the top bits of their keys. A range of keys is
then a unit of its own, which reads a few sections of every record. So no step holds all the hashes.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.formats.protocol import Offsets
from tokenmill.parallel.records import Record, Sections

# `check` is 32 more bits of hash, and `place` says where in its unit the entry was found.
ENTRY = np.dtype([("key", "<u8"), ("check", "<u4"), ("place", "<u4")])
Entries = NDArray[np.void]

RANGE_ENTRIES = 1 << 21

_RANGES_WANTED, _MOST_GROWTH = 256, 8  # a larger corpus gets larger ranges, and so fewer reads
_ENTRIES_A_SECTION, _MOST_SECTION_BITS = 1 << 12, 12


def section_bits(entries: int) -> int:
    """Return how many top bits of a key choose its section, in a record of about `entries`."""
    return min((entries // _ENTRIES_A_SECTION).bit_length(), _MOST_SECTION_BITS)


def joined(parts: Sequence[Entries]) -> Entries:
    # NumPy moves entries several times as fast if it does not see their fields.
    return np.concatenate([np.empty(0, "V16"), *(part.view("V16") for part in parts)]).view(ENTRY)


def sections_of(parts: Sequence[Entries], bits: int) -> Sections:
    """Divide entries among the sections of a record. Within each, they keep their order."""
    entries = joined(parts).view("V16")
    sections = entries.view("<u2")[3::8] >> (16 - bits)  # from the top 16 bits of each key
    sections = sections.astype(np.uint8) if bits <= 8 else sections  # bytes sort in one pass
    ends = np.cumsum(np.bincount(sections, minlength=1 << bits)) * ENTRY.itemsize
    data = entries.take(np.argsort(sections, kind="stable")).view(np.uint8).data
    return [data[start:stop] for start, stop in pairwise([0, *ends.tolist()])]


def ranges_for(entries: int) -> list[tuple[int, int]]:
    """Cut all keys into ranges, for about `entries` in all. A range includes its last key."""
    growth = min(1 + entries // (RANGE_ENTRIES * _RANGES_WANTED), _MOST_GROWTH)
    count = 1 << (entries // (RANGE_ENTRIES * growth)).bit_length()
    return [(low, high - 1) for low, high in pairwise(range(0, 2**64 + 1, 2**64 // count))]


def read_range(record: Record, bits: int, low: int, high: int) -> Entries:
    """Read a record's entries that have keys from `low` to `high`."""
    shift = 64 - bits
    found = np.frombuffer(record.read(low >> shift, (high >> shift) + 1), ENTRY)
    if low % (1 << shift) or (high + 1) % (1 << shift):
        return found.compress((found["key"] >= low) & (found["key"] <= high))
    return found


def that_may_recur(
    parts: Sequence[Entries], ignored_bits: int = 0, fixed: int = 0
) -> list[Entries]:
    """Drop most of the entries whose key occurs only once, which is quicker than sorting them.

    Most of those whose key occurs only in the first `fixed` parts are dropped too.
    """
    from tokenmill.curate.sketches import may_recur

    wanted = may_recur([part["key"] >> np.uint64(ignored_bits) for part in parts], fixed)
    return [part.compress(flags) for part, flags in zip(parts, wanted, strict=True)]


def equal_runs(*columns: NDArray[Any]) -> tuple[Offsets, Offsets]:
    """Return the start and the length of each run of rows that are equal in all `columns`."""
    is_new = np.ones(len(columns[0]), np.bool_)
    is_new[1:] = np.any([column[1:] != column[:-1] for column in columns], 0)
    heads = np.flatnonzero(is_new)
    return heads, np.diff(heads, append=len(is_new))
