"""What makes two documents alike: their bodies, shingles, Jaccard index and MinHash bands.

A document's body is its ids less an EOS at either end and, under a loss mask, only its targets. Its
shingles are the set of its runs of `SHINGLE` ids, each as a 64-bit hash.

A sketch is "fast similarity sketching" (Dahlgaard, Knudsen and Thorup, 2017). In each round, every
shingle is hashed into one of `BINS` bins, and a bin keeps the least hash of the first round that
reaches it. One round fills the bins of a long document, so its sketch costs one hash a token.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.formats.protocol import Ids, Offsets, Tokens
from tokenmill.order.permutation import subkeys
from tokenmill.ragged import Ragged
from tokenmill.tokens.blocks import Block

Hashes = NDArray[np.uint64]

SHINGLE, BINS = 8, 128

_U64 = np.uint64
_ODD = _U64(0x9E3779B97F4A7C15), _U64(0xD6E8FEB86659FD93)
_HALF, _BIN_SHIFT, _ROUND_SHIFT = _U64(32), _U64(57), _U64(48)
_VALUE, _EMPTY = _U64((1 << 48) - 1), _U64(2**64 - 1)
_WINDOW = 1 << 15  # hashes at a time, which stay in the processor's cache
_MOST_TRIES = 1 << 13  # hashes of one document that leave a bin empty only if its shingles repeat
_MOST_MISSED = 0.02  # of the pairs that are just at the threshold


def bodies(block: Block, mask: Tokens | None) -> Ragged:
    edges = np.stack([block.starts, block.stops], 1).ravel()
    if mask is None:
        return Ragged(block.ids, edges).even_rows()
    is_target = mask[block.offset : block.offset + len(block.ids)] != 0
    return Ragged(block.ids[is_target], np.append(0, np.cumsum(is_target))[edges]).even_rows()


def _mixed(hashes: Hashes) -> Hashes:
    """In place."""
    hashes *= _ODD[0]
    hashes ^= hashes >> _HALF
    hashes *= _ODD[1]
    return hashes


def shingle_hashes(ids: Ids) -> Hashes:
    """Of the run that starts at each id but the last few. Its bytes are read eight at a time."""
    count, width = max(len(ids) - SHINGLE + 1, 0), ids.itemsize
    ids, out = np.ascontiguousarray(ids), np.zeros(count, _U64)
    for start in range(0, count, _WINDOW):
        hashes = out[start : start + _WINDOW]
        for byte in range(start * width, (start + SHINGLE) * width, 8):
            hashes += np.ndarray(hashes.shape, _U64, ids, byte, (width,))
            hashes *= _ODD[0]
            hashes ^= hashes >> _HALF
        hashes *= _ODD[1]
    return out


def shingle_set(body: Ids) -> Hashes:
    """Sorted, and each once."""
    hashes = shingle_hashes(body)
    hashes.sort()
    return np.compress(np.append(True, hashes[1:] != hashes[:-1])[: len(hashes)], hashes)


def similarities(own: Hashes, others: list[Hashes]) -> NDArray[np.float64]:
    """The Jaccard index of one `shingle_set` with each of the others. None of them is empty."""
    joined, sizes = np.concatenate(others), np.array(list(map(len, others)))
    is_shared = own.take(own.searchsorted(joined), mode="clip") == joined
    shared = np.add.reduceat(is_shared, sizes.cumsum() - sizes, dtype=np.int64)
    return np.asarray(shared / (len(own) + sizes - shared))


@dataclass(frozen=True)
class Bands:
    """Two documents are compared if their sketches agree in all `rows` bins of any one band."""

    rows: int

    @classmethod
    def for_threshold(cls, threshold: float) -> "Bands":
        """The longest bands that still bring nearly every pair at the threshold together."""
        missed = {r: (1 - threshold**r) ** (BINS // r) for r in range(1, BINS + 1)}
        return cls(max(rows for rows in missed if missed[rows] <= _MOST_MISSED))

    def __len__(self) -> int:
        return BINS // self.rows

    def of(self, documents: Ragged) -> Hashes:
        """A row for each band, with a hash for each document: 0 if it has no shingle."""
        bins = sketches(documents)[:, : len(self) * self.rows]
        terms = _mixed(bins + subkeys(0, np.arange(bins.shape[1])))
        terms ^= terms >> _HALF
        hashes = terms.reshape(len(bins), len(self), self.rows).sum(2, dtype=_U64) | _U64(1)
        hashes[documents.lengths < SHINGLE] = 0
        return np.asarray(hashes.T)


def sketches(documents: Ragged) -> Hashes:
    """A row of `BINS` for each document, which depends on its set of shingles alone."""
    bins = np.full((len(documents) + 1, BINS), _EMPTY)  # the last row takes what is no shingle
    hashes = shingle_hashes(documents.values)
    counts = np.maximum(documents.lengths - SHINGLE + 1, 0)
    # Each document's runs are followed by those that reach into the next.
    starts = documents.offsets[:-1]
    edges = np.append(np.stack([starts, starts + counts], 1), len(hashes)).clip(max=len(hashes))
    rows = np.stack([np.arange(len(documents)), np.full(len(documents), len(documents))], 1).ravel()
    for start in range(0, len(hashes), _WINDOW):
        window = hashes[start : start + _WINDOW]
        low, high = edges.searchsorted([start, start + len(window)], "right")
        sizes = np.diff(edges[low - 1 : high + 1].clip(start, start + len(window)))
        _deal(bins, np.repeat(rows[low - 1 : low - 1 + len(sizes)] * BINS, sizes), window, _U64(0))

    waiting = np.flatnonzero((counts > 0) & (bins[:-1].max(1) == _EMPTY))
    own = Ragged(hashes, edges).take(2 * waiting)
    done = 1
    while len(waiting):
        own = _without_repeats(own, np.flatnonzero(own.lengths * done > _MOST_TRIES))
        rounds = np.arange(done, done + -(-done // 2))
        firsts, step = np.repeat(waiting * BINS, own.lengths), max(_WINDOW // len(rounds), 1)
        for start in range(0, len(firsts), step):
            again = _mixed(own.values[start : start + step] ^ subkeys(0, rounds)[:, None])
            _deal(bins, firsts[start : start + step], again, rounds.astype(_U64)[:, None])
        (unfilled,) = (bins[waiting].max(1) == _EMPTY).nonzero()
        waiting, own, done = waiting[unfilled], own.take(unfilled), done + len(rounds)
    return bins[:-1]


def _deal(bins: Hashes, firsts: Offsets, hashes: Hashes, rounds: Any) -> None:
    """`firsts` is where the bins of each hash's document begin."""
    places, values = (hashes >> _BIN_SHIFT).view(np.int64), (hashes >> _U64(9)) & _VALUE
    places += firsts
    values |= rounds << _ROUND_SHIFT
    np.minimum.at(bins.reshape(-1), places.ravel(), values.ravel())


def _without_repeats(hashes: Ragged, rows: Offsets) -> Ragged:
    if not len(rows):
        return hashes
    distinct = [np.unique(hashes.row(row)) for row in rows.tolist()]
    return hashes.replace(rows.tolist(), Ragged.from_rows(distinct))
