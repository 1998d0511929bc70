"""Spell ids out from a table of each one's bytes, at one 8-byte copy for most tokens."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.compiled import compiled
from tokenmill.ragged import Offsets, Ragged


class SpellingTable:
    """`rows[i]` spells id i, and `rows[i + shift]` spells it at the start of a text."""

    def __init__(self, rows: Ragged, shift: int) -> None:
        self._sizes, self._shift = rows.lengths.astype(np.uint32), shift
        words = np.maximum(-(-rows.lengths // 8), 1)  # each row is padded to whole 64-bit words
        self._places = (np.cumsum(words) - words).astype(np.uint32)
        self._words = np.zeros(int(words.sum()), np.uint64)
        moves = np.repeat(8 * self._places.astype(np.int64) - rows.offsets[:-1], rows.lengths)
        self._words.view(np.uint8)[np.arange(len(rows.values)) + moves] = rows.values

    def spell(self, ids: NDArray[Any], starts: Offsets, stops: Offsets) -> Ragged:
        """Return the bytes of each `ids[start:stop]`. The caller has checked ids and ranges."""
        ids = np.ascontiguousarray(ids, np.uint16 if ids.dtype == np.uint16 else np.uint32)
        offsets = _measure(ids, starts, stops, self._sizes, self._shift)
        size = int(offsets[-1])
        text = np.empty(size + 8, np.uint8)
        word_at_each_byte = np.ndarray((size + 1,), np.uint64, text, strides=(1,))
        table = self._sizes, self._places, self._words
        _copy(ids, starts, stops, *table, self._shift, word_at_each_byte)
        return Ragged(text[:size], offsets)


@compiled
def _measure(
    ids: NDArray[Any], starts: Offsets, stops: Offsets, sizes: NDArray[np.uint32], shift: int
) -> Offsets:
    offsets = np.zeros(len(starts) + 1, np.int64)
    total = 0
    for text in range(len(starts)):
        if starts[text] < stops[text]:
            total += sizes[ids[starts[text]] + shift]
            for token in ids[starts[text] + 1 : stops[text]]:
                total += sizes[token]
        offsets[text + 1] = total
    return offsets


@compiled
def _copy(
    ids: NDArray[Any],
    starts: Offsets,
    stops: Offsets,
    sizes: NDArray[np.uint32],
    places: NDArray[np.uint32],
    words: NDArray[np.uint64],
    shift: int,
    out: NDArray[np.uint64],
) -> None:
    """Write whole words. Each token overwrites the padding of the one before it."""
    at = np.uint64(0)
    for text in range(len(starts)):
        offset = shift
        for token in ids[starts[text] : stops[text]]:
            row = np.uint64(token + offset)
            out[at] = words[places[row]]
            if sizes[row] > 8:
                for word in range(1, (sizes[row] + 7) // 8):
                    out[at + np.uint64(8 * word)] = words[places[row] + word]
            at += sizes[row]
            offset = 0
