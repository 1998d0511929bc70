"""A table of every distinct run of *n* ids inside a document, at about 14 bytes a token.

The hash of a run is a polynomial modulo 2**64. With prefix sums it takes four array operations,
whatever *n* is. An entry is one integer: the hash's top bits above the run's offset, so one sort in
place builds the table. A scan asks a bit filter first, which turns away about 96% of the runs that
are absent; it looks up the rest in sorted order, and compares each that it finds id by id.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.formats.protocol import Ids, Offsets
from tokenmill.tokens.blocks import DocumentBlock, Side

MAX_NGRAM = 4096

Hashes = NDArray[np.uint64]

_BASE = 0x9E3779B97F4A7C15  # odd, so that it has an inverse
_CHUNK = 1 << 16  # runs hashed at once: few enough to stay in cache, enough to free the GIL
_SLICE_BITS = 20  # runs looked up at once
_FILTER_BITS_PER_ENTRY = 16  # at least; the size is a power of two
_ROUNDS = (32, 512, 1 << _SLICE_BITS)


def _powers(base: int, count: int) -> Hashes:
    return np.cumprod(np.full(count, base, np.uint64), dtype=np.uint64)


class RunHasher:
    def __init__(self, n: int) -> None:
        self._n = n
        self._up = _powers(_BASE, _CHUNK + n)
        self._down = _powers(pow(_BASE, -1, 2**64), _CHUNK) * np.uint64(_BASE)

    def chunks(self, ids: Ids) -> Iterator[tuple[int, Hashes]]:
        """Yield an offset and the hashes of the runs from there on, in a buffer that is reused."""
        n = self._n
        sums, out = np.zeros(_CHUNK + n, np.uint64), np.empty(_CHUNK, np.uint64)
        for start in range(0, len(ids) - n + 1, _CHUNK):
            chunk = ids[start : start + _CHUNK + n - 1]
            count, terms = len(chunk) - n + 1, sums[1 : len(chunk) + 1]
            terms[:] = chunk
            terms *= self._up[: len(chunk)]
            np.cumsum(terms, out=terms)
            hashes = np.subtract(sums[n : n + count], sums[:count], out=out[:count])
            hashes *= self._down[:count]
            yield start, hashes


def _runs(ids: Ids, n: int) -> NDArray[Any]:
    """View `ids` as one opaque item for each run, so that NumPy takes and compares whole runs."""
    shape = (max(0, len(ids) - n + 1),)
    return np.ndarray(shape, f"V{n * ids.itemsize}", ids.data, strides=(ids.itemsize,))


def _same(left: NDArray[Any], i: Offsets, right: NDArray[Any], j: Offsets) -> NDArray[np.bool_]:
    same, step = np.empty(len(i), bool), (1 << 20) // left.itemsize + 1
    for low in range(0, len(i), step):
        same[low : low + step] = left[i[low : low + step]] == right[j[low : low + step]]
    return same


class RunTable:
    def __init__(self, side: Side, n: int) -> None:
        self._n, self._hasher = n, RunHasher(n)
        size = len(side.tokens)
        self._offset_bits = max(size.bit_length(), _SLICE_BITS)
        self._low = np.uint64(2**self._offset_bits - 1)
        ids, keys, filled = np.empty(size, side.dtype), np.empty(size, np.uint64), 0
        for block in side.blocks():
            ids[block.offset :][: len(block.ids)] = block.ids
            inside = self._inside(block)
            for start, hashes in self._hasher.chunks(block.ids):
                hashes &= ~self._low
                first = block.offset + start
                hashes |= np.arange(first, first + len(hashes), dtype=np.uint64)
                kept = hashes[inside[start : start + len(hashes)]]
                keys[filled : filled + len(kept)] = kept
                filled += len(kept)
        self._runs = _runs(ids, n)
        self._keys = keys[:filled]
        self._keys.sort()
        self._drop_repeats()
        self._build_filter()

    def __len__(self) -> int:
        return len(self._keys)

    def keep(self, entries: Offsets) -> None:
        self._keys = self._keys[entries]
        self._build_filter()

    def overlook(self, seen: NDArray[np.bool_]) -> None:
        self._filter = self._filter_without(seen)

    def places(self, entries: Offsets) -> Offsets:
        return (self._keys[entries] & self._low).view(np.int64)

    def first_matches(self, block: DocumentBlock) -> tuple[Offsets, Offsets]:
        """Return each document that shares a run, and the entry of its first such run.

        All the runs of a copy pass the filter, and one match is enough. So a document's runs are
        looked up in growing rounds.
        """
        found, runs = np.full(len(block.starts), -1), _runs(block.ids, self._n)
        for offsets, hashes in self._proposals(block):
            heads = np.searchsorted(offsets, block.bounds)
            documents = np.repeat(np.arange(len(found)), np.diff(heads))
            ranks = np.arange(len(offsets)) - heads[documents]
            for low, high in zip((0, *_ROUNDS), _ROUNDS, strict=False):
                asked = np.flatnonzero((ranks >= low) & (ranks < high) & (found[documents] < 0))
                entries = self._look_up(runs, offsets[asked], hashes[asked])
                hit = entries >= 0
                matched, first = np.unique(documents[asked[hit]], return_index=True)
                found[matched] = entries[hit][first]
        matched = np.flatnonzero(found >= 0)
        return matched, found[matched]

    def all_matches(self, block: DocumentBlock, seen: NDArray[np.bool_]) -> tuple[Offsets, Offsets]:
        """Return the offset and entry of each run that the table holds and is not yet `seen`."""
        runs, pairs = _runs(block.ids, self._n), [np.empty((2, 0), np.int64)]
        for offsets, hashes in self._proposals(block):
            entries = self._look_up(runs, offsets, hashes, seen)
            pairs.append(np.stack([offsets[entries >= 0], entries[entries >= 0]]))
        offsets, entries = np.concatenate(pairs, axis=1)
        return offsets, entries

    def _inside(self, block: DocumentBlock) -> NDArray[np.bool_]:
        """Say whether the run at each offset lies within one body."""
        ends = np.maximum(block.stops - self._n + 1, block.starts)
        edges = np.append(np.column_stack([block.starts, ends]).ravel(), len(block.ids))
        return np.repeat(np.arange(len(edges)) % 2 == 1, np.diff(edges, prepend=0))

    def _drop_repeats(self) -> None:
        """Keep the first of equal runs, so that boilerplate cannot make a lookup long."""
        keys, kept = self._keys, min(1, len(self._keys))
        for low in range(0, len(keys) - 1, _CHUNK):
            # Its first key is the last of the chunk before, which compaction leaves in place.
            chunk = keys[low : low + _CHUNK + 1]
            twins = np.flatnonzero((chunk[1:] ^ chunk[:-1]) <= self._low)
            earlier, later = self.places(low + twins), self.places(low + twins + 1)
            fresh = np.ones(len(chunk) - 1, bool)
            fresh[twins] = ~_same(self._runs, earlier, self._runs, later)
            distinct = chunk[1:][fresh]
            keys[kept : kept + len(distinct)] = distinct
            kept += len(distinct)
        self._keys = keys[:kept]

    def _build_filter(self) -> None:
        bits = max(22, (len(self._keys) * _FILTER_BITS_PER_ENTRY).bit_length())
        bits = min(bits, 64 - self._offset_bits)
        self._shift = np.uint64(64 - bits)
        self._filter = self._filter_without(np.zeros(len(self._keys), bool))

    def _filter_without(self, absent: NDArray[np.bool_]) -> NDArray[np.uint8]:
        bits = np.zeros(2 ** (61 - int(self._shift)), np.uint8)
        for low in range(0, len(self._keys), _CHUNK):
            slots = (self._keys[low : low + _CHUNK] >> self._shift).view(np.int64)
            first = int(slots[0]) >> 3
            flags = np.zeros(int(slots[-1]) + 1 - 8 * first, bool)
            flags[slots[~absent[low : low + _CHUNK]] - 8 * first] = True
            packed = np.packbits(flags, bitorder="little")
            bits[first : first + len(packed)] |= packed
        return bits

    def _proposals(self, block: DocumentBlock) -> Iterator[tuple[Offsets, Hashes]]:
        """Yield the ascending offsets and the hashes of the runs that pass the filter."""
        inside, step = self._inside(block), 1 << _SLICE_BITS
        for low in range(0, len(block.ids) - self._n + 1, step):
            offsets, passed = [], []
            for start, hashes in self._hasher.chunks(block.ids[low : low + step + self._n - 1]):
                slots = (hashes >> self._shift).view(np.int64)
                bit = slots.astype(np.uint8) & 7
                slots >>= 3
                flags = self._filter.take(slots, mode="clip") >> bit
                flags &= inside[low + start :][: len(flags)].view(np.uint8)
                maybe = flags.view(bool).nonzero()[0]
                offsets.append(maybe + (low + start))
                passed.append(hashes.take(maybe))
            yield np.concatenate(offsets), np.concatenate(passed)

    def _look_up(
        self,
        runs: NDArray[Any],
        offsets: Offsets,
        hashes: Hashes,
        seen: NDArray[np.bool_] | None = None,
    ) -> Offsets:
        """Return the entry that holds each run, or -1."""
        packed = (hashes & ~self._low) | np.arange(len(hashes), dtype=np.uint64)
        packed.sort()
        asked, wanted = (packed & self._low).view(np.int64), packed & ~self._low
        entries = np.searchsorted(self._keys, wanted)
        found = np.full(len(hashes), -1)
        while len(asked):  # more than twice only where different runs share a hash
            alike = (self._keys.take(entries, mode="clip") ^ wanted) <= self._low
            alike &= entries < len(self._keys)
            asked, wanted, entries = asked[alike], wanted[alike], entries[alike]
            tried = np.arange(len(asked)) if seen is None else np.flatnonzero(~seen[entries])
            hits = tried[
                _same(runs, offsets[asked[tried]], self._runs, self.places(entries[tried]))
            ]
            found[asked[hits]] = entries[hits]
            rest = found[asked] < 0
            asked, wanted, entries = asked[rest], wanted[rest], entries[rest] + 1
        return found
