"""The compiled loops under `dedup`: hashing runs, MinHash, and finding and comparing twins.

A sketch has `BINS` bins. Bin k is the least of the set's hashes once each is multiplied by the
k-th of some fixed odd numbers, so two sets agree in a bin about as often as their Jaccard index.
A band is the hash of some bins. The processor works on 8 or 16 bins at once.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.compiled import compiled
from tokenmill.curate.bands import BINS, Bands
from tokenmill.order.permutation import subkeys
from tokenmill.ragged import Offsets, Ragged

Hashes = NDArray[np.uint64]

_ODD, _OTHER_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_HALF = np.uint64(32)
_FACTORS = subkeys(0, np.arange(BINS)).astype(np.uint32) | np.uint32(1)


def run_hashes(rows: Ragged, width: int) -> Ragged:
    """Hash each run of `width` values in each row. A shorter row, unless empty, is one run."""
    counts = np.where(rows.lengths >= width, rows.lengths - width + 1, rows.lengths > 0)
    runs = Ragged.from_lengths(np.empty(counts.sum(), np.uint64), counts)
    values = rows.values.view()
    values.flags.writeable = False  # so that one compiled loop serves all arrays of a dtype
    _hash_runs(values, rows.offsets, width, runs.values)
    return runs


def band_keys(first: Ragged, second: Ragged, bands: Bands) -> Hashes:
    """Return a row of band hashes for each document, from its one or two sets of hashes.

    A document that has a second set takes every other bin from that, so that it meets only those
    that are like it in both.
    """
    keys = np.empty((len(first), len(bands)), np.uint64)
    _band_keys(
        first.values, first.offsets, second.values, second.offsets, _FACTORS, bands.rows, keys
    )
    return keys


def may_recur(parts: list[Hashes], fixed: int = 0) -> list[NDArray[np.bool_]]:
    """Flag each hash that occurs twice among all `parts`, and about one in 20 of the others.

    A hash that only the first `fixed` parts hold counts among those others, however often it does.
    """
    size = min(sum(map(len, parts)), 4 * sum(map(len, parts[fixed:])))
    slots = np.zeros(1 << (size // 2).bit_length(), np.uint64)
    for hashes in parts[fixed:]:
        _count_to_two(hashes, slots)
    met = [_count_if_seen(hashes, slots) for hashes in parts[:fixed]]
    return met + [_seen_twice(hashes, slots) for hashes in parts[fixed:]]


@compiled
def _count_if_seen(hashes: Hashes, slots: Hashes) -> NDArray[np.bool_]:
    """Flag the hashes whose bits are set, and count only those."""
    flags = np.empty(len(hashes), np.bool_)
    for at in range(len(hashes)):
        slot, bit = _slot_and_bit(hashes[at], slots)
        flags[at] = is_seen = slots[slot] & bit != 0
        if is_seen:
            slots[slot] |= bit << _HALF
    return flags


@compiled
def _count_to_two(hashes: Hashes, slots: Hashes) -> None:
    """Set a hash's bit in the low half of a slot, or in the high half if it was set already."""
    for value in hashes:
        slot, bit = _slot_and_bit(value, slots)
        slots[slot] |= bit | (slots[slot] & bit) << _HALF


@compiled
def _seen_twice(hashes: Hashes, slots: Hashes) -> NDArray[np.bool_]:
    flags = np.empty(len(hashes), np.bool_)
    for at in range(len(hashes)):
        slot, bit = _slot_and_bit(hashes[at], slots)
        flags[at] = slots[slot] >> _HALF & bit != 0
    return flags


@compiled
def _slot_and_bit(value: Any, slots: Hashes) -> tuple[Any, Any]:
    u64 = np.uint64
    return value >> u64(6) & u64(len(slots) - 1), u64(1) << (value >> u64(1) & u64(31))


@compiled
def _mixed(value: Any) -> Any:
    value = np.uint64(value) * _ODD + _OTHER_ODD
    return (value ^ value >> _HALF) * _OTHER_ODD


@compiled
def _hash_runs(values: NDArray[Any], offsets: Offsets, width: int, out: Hashes) -> None:
    """Keep a polynomial of the mixed values, adding each in turn and taking out the oldest."""
    oldest, count = np.uint64(1), 0
    for _ in range(width):
        oldest *= _ODD
    for number in range(len(offsets) - 1):
        row, total = values[offsets[number] : offsets[number + 1]], np.uint64(0)
        for value in row[:width]:
            total = total * _ODD + _mixed(value)
        if len(row):
            out[count] = _mixed(total)
            count += 1
        for at in range(width, len(row)):
            total = total * _ODD + (_mixed(row[at]) - _mixed(row[at - width]) * oldest)
            out[count] = _mixed(total)
            count += 1


@compiled
def _sketch(hashes: Hashes, factors: NDArray[np.uint32], bins: NDArray[np.uint32]) -> None:
    u32, last = np.uint32, len(hashes) - 1
    bins[:] = 0xFFFFFFFF
    for at in range(0, len(hashes), 4):  # four at a time, to load and store each bin less often
        a, b = u32(hashes[at] >> _HALF), u32(hashes[min(at + 1, last)] >> _HALF)
        c, d = u32(hashes[min(at + 2, last)] >> _HALF), u32(hashes[min(at + 3, last)] >> _HALF)
        for k in range(len(bins)):
            f = factors[k]
            bins[k] = min(bins[k], u32(a * f), u32(b * f), u32(c * f), u32(d * f))


@compiled
def _band_keys(
    first: Hashes,
    first_offsets: Offsets,
    second: Hashes,
    second_offsets: Offsets,
    factors: NDArray[np.uint32],
    rows: int,
    keys: Hashes,
) -> None:
    bins, others = np.empty_like(factors), np.empty_like(factors)
    for number in range(len(keys)):
        own = first[first_offsets[number] : first_offsets[number + 1]]
        _sketch(own, factors, bins)
        more = second[second_offsets[number] : second_offsets[number + 1]]
        if len(more):
            _sketch(more, factors, others)
            for k in range(1, len(bins), 2):
                bins[k] = others[k]
        for band in range(keys.shape[1] - 1):
            key = np.uint64(band)
            for value in bins[band * rows : (band + 1) * rows]:
                key = key * _ODD + value
            keys[number, band] = _mixed(key + _mixed(band))
        keys[number, -1] = _mixed(_mixed(_total(own)) + _total(more))


@compiled
def _total(hashes: Hashes) -> Any:
    """Add up hashes. Numba would import SciPy to load a loop that calls `hashes.sum()`."""
    total = np.uint64(0)
    for value in hashes:
        total += value
    return total


@compiled
def count_shared(one: Hashes, other: Hashes) -> int:
    """Count the values that two ascending arrays without repeats have in common."""
    i = j = shared = 0
    while i < len(one) and j < len(other):
        a, b = one[i], other[j]
        shared += a == b
        i += a <= b
        j += b <= a
    return shared


@compiled
def join_groups(parents: Offsets, ones: Offsets, others: Offsets) -> None:
    """Merge the group of each of `ones` with that of its other. A group's least is its root."""
    for at in range(len(ones)):
        a, b = ones[at], others[at]
        while parents[a] != parents[b]:  # Rem's algorithm, which shortens paths as it climbs
            if parents[a] < parents[b]:
                a, b = b, a
            above = parents[a]
            parents[a] = parents[b]
            a = above
