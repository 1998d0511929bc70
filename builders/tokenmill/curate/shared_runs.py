"""Find the runs of letters that a corpus shares with any of many texts.

The texts are cut into cells of 8 letters, and each two cells in a row are an anchor. Every place of
the corpus is looked up in a Bloom filter of the anchors, at about a nanosecond a letter. An anchor
only proposes: the letters are then compared, outwards from it. Any run of `SHORTEST_RUN` letters
holds an anchor. A text of fewer than 16 letters has its first cell for one.

An anchor that many items share is stock, as in an instruction, and is not looked up. Each text
keeps its rarest, though, so that it is always found where it stands whole.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.compiled import compiled
from tokenmill.ragged import Offsets, Ragged
from tokenmill.tokens.placement import edges_of, runs

Bytes = NDArray[np.uint8]
Hashes = NDArray[np.uint64]
Flags = NDArray[np.bool_]

CELL = 8  # letters, and the fewest that a text may have
SHORTEST_RUN = 3 * CELL - 1

_ODD, _OTHER_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xD6E8FEB86659FD93)
_MOST_OCCURRENCES = 100  # of an anchor that is not stock, which bounds the work at each place
_LETTERS_AT_ONCE = 1 << 22


class RunIndex:
    """Holds `texts`, each of at least `CELL` letters. Threads may share it.

    `items` numbers the item of each text, and ascends. An anchor of a text is stock if more items
    hold it than `most` says for that text.
    """

    def __init__(self, texts: Sequence[bytes], items: Offsets, most: Offsets) -> None:
        self.sizes = np.array(list(map(len, texts)))
        # A zero, which is no letter, stands on both sides of each text and ends any comparison.
        padded = (text + bytes(CELL - len(text) % CELL) for text in texts)
        self._letters = np.frombuffer(b"".join([bytes(CELL), *padded, bytes(CELL)]), np.uint8)
        self._firsts = 1 + edges_of(self.sizes // CELL + 1)  # the first cell of each text
        self._has_short = bool((self.sizes < 2 * CELL).any())

        counts = np.maximum(self.sizes // CELL - 1, 1)
        cells, owners = runs(self._firsts[:-1], counts), np.repeat(np.arange(len(texts)), counts)
        is_long, words = self.sizes[owners] >= 2 * CELL, self._letters.view("<u8")
        hashes = _hash(words[cells], np.where(is_long, words[cells + 1], np.uint64(0)))
        holders, occurrences = self._census(hashes, items)
        is_stock = (holders > most[owners]) | (occurrences > _MOST_OCCURRENCES)
        is_stock |= (is_periodic := self._is_periodic(cells))
        self._is_stock = np.zeros(len(words), np.bool_)
        self._is_stock[cells[is_stock]] = self._is_stock[cells[is_stock] + 1] = True

        is_kept = ~is_stock
        is_kept[np.lexsort((occurrences, is_periodic, owners))[edges_of(counts)[:-1]]] = True
        self._is_anchor = np.zeros(len(words), np.bool_)
        self._is_anchor[cells[is_kept]] = True
        order = np.flatnonzero(is_kept)[np.argsort(hashes[is_kept], kind="stable")]
        self._anchors = _Anchors(hashes[order], self._has_short)
        self._cells, self._owners = cells[order], owners[order]

    def stock_letters(self, text: int) -> Flags:
        """Flag the letters of a text that lie in a stock anchor."""
        cells = self._is_stock[self._firsts[text] : self._firsts[text + 1]]
        return np.repeat(cells, CELL)[: self.sizes[text]]

    def runs_in(self, documents: Ragged) -> Offsets:
        """Return a row for each run that is a whole text, or has at least `SHORTEST_RUN` letters.

        A row is the text, the document, the run's start in `documents.values`, its start in the
        text, and its length. The rows ascend, and no run could be any longer.
        """
        places, lows, highs = self._anchors.find(documents.values)
        corpus = documents.values, documents.offsets, places, documents.rows_at(places), lows, highs
        own = self._letters, self._is_anchor, self._cells, self._owners, self._firsts
        found = np.empty((len(places), 5), np.int64)
        while True:
            count = _extend(*corpus, *own, found)
            if count <= len(found):
                return np.unique(found[:count], axis=0)
            found = np.empty((count, 5), np.int64)

    def _census(self, hashes: Hashes, items: Offsets) -> tuple[Offsets, Offsets]:
        """Count the items that hold each anchor, and its occurrences at any place of the texts."""
        distinct, back = np.unique(hashes, return_inverse=True)
        anchors = _Anchors(distinct, self._has_short)
        holders, occurrences = np.zeros((2, len(distinct)), np.int64)
        starts = CELL * self._firsts[np.flatnonzero(np.diff(items, prepend=-1))]
        by_item = Ragged(self._letters, np.concatenate([[0], starts[1:], [len(self._letters)]]))
        for batch in by_item.batches(_LETTERS_AT_ONCE):
            places, found, _ = anchors.find(batch.values.copy())
            np.add.at(occurrences, found, 1)
            pairs = np.sort(found * len(batch) + batch.rows_at(places))
            np.add.at(holders, pairs[np.diff(pairs, prepend=-1) != 0] // len(batch), 1)
        return holders[back], occurrences[back]

    def _is_periodic(self, cells: Offsets) -> Flags:
        """Flag the anchors that repeat a few letters, as a table of zeros does."""
        words, is_periodic = _word_at_each_byte(self._letters), np.zeros(len(cells), np.bool_)
        firsts = words[CELL * cells]
        for period in range(1, CELL + 1):
            is_periodic |= firsts == words[CELL * cells + period]
        return is_periodic


class _Anchors:
    """Ascending hashes behind a Bloom filter. `has_short` says if any is of a single cell."""

    def __init__(self, hashes: Hashes, has_short: bool) -> None:
        self._hashes, self._has_short = hashes, has_short
        bits = max(len(hashes).bit_length() - 1, 12)
        self._shift, self._filter = np.uint64(64 - bits), np.zeros(1 << bits, np.uint64)
        np.bitwise_or.at(self._filter, hashes >> self._shift, _filter_bits(hashes))

    def find(self, letters: Bytes) -> tuple[Offsets, Offsets, Offsets]:
        """Return each place that holds an anchor, and the range of the hashes that equal it."""
        words = _word_at_each_byte(letters)
        parts = [self._find(words[:-CELL], words[CELL:])]
        if self._has_short:
            parts.append(self._find(words, np.ndarray(words.shape, "<u8", np.zeros(1), 0, (0,))))
        places, lows, highs = map(np.concatenate, zip(*parts, strict=True))
        return places, lows, highs

    def _find(self, firsts: Hashes, seconds: Hashes) -> tuple[Offsets, Offsets, Offsets]:
        passes = np.empty(len(firsts), np.bool_)
        if len(passes) > 1:
            firsts.flags.writeable = seconds.flags.writeable = False  # for one compiled loop
            _look_up(firsts, seconds, self._filter, self._shift, passes)
        else:
            passes[:] = True
        places = np.flatnonzero(passes)
        hashes = _hash(firsts[places], seconds[places])
        lows = self._hashes.searchsorted(hashes)
        is_held = self._hashes.take(lows, mode="clip") == hashes
        return places[is_held], lows[is_held], self._hashes.searchsorted(hashes[is_held], "right")


def _word_at_each_byte(letters: Bytes) -> Hashes:
    return np.ndarray((max(len(letters) - CELL + 1, 0),), "<u8", letters, 0, (1,))


def _hash(first: Any, second: Any) -> Any:
    """Hash two cells, or two arrays of them."""
    mixed = first * _ODD
    return ((mixed ^ mixed >> np.uint64(32)) + second) * _OTHER_ODD


def _filter_bits(value: Any) -> Any:
    """Return the two bits that stand for a hash in its word of the filter."""
    u64 = np.uint64
    return u64(1) << (value >> u64(24) & u64(63)) | u64(1) << (value >> u64(30) & u64(63))


_compiled_hash, _compiled_filter_bits = compiled(_hash), compiled(_filter_bits)


@compiled
def _look_up(firsts: Hashes, seconds: Hashes, words: Hashes, shift: Any, passes: Flags) -> None:
    for at in range(len(passes)):
        value = _compiled_hash(firsts[at], seconds[at])
        bits = _compiled_filter_bits(value)
        passes[at] = words[value >> shift] & bits == bits


@compiled
def _extend(
    corpus: Bytes,
    bounds: Offsets,
    places: Offsets,
    documents: Offsets,
    lows: Offsets,
    highs: Offsets,
    letters: Bytes,
    is_anchor: Flags,
    cells: Offsets,
    owners: Offsets,
    firsts: Offsets,
    found: Offsets,
) -> int:
    """Grow each proposal into a run. Return the number of runs, and write as many as fit."""
    count = 0
    for number in range(len(places)):
        place, document = places[number], documents[number]
        before, after = place - bounds[document], bounds[document + 1] - place
        for anchor in range(lows[number], highs[number]):
            cell, left, right = cells[anchor], 0, 0
            at, is_second = CELL * cell, is_anchor[cell - 1]
            reach = min(before, CELL) if is_second else before
            while left < reach and corpus[place - left - 1] == letters[at - left - 1]:
                left += 1
            if is_second and left == CELL:
                continue  # the anchor before this one finds the same run
            while right < after and corpus[place + right] == letters[at + right]:
                right += 1
            start = at - left - CELL * firsts[owners[anchor]]
            if left + right >= SHORTEST_RUN or (start == 0 and letters[at + right] == 0):
                if count < len(found):
                    row = found[count]
                    row[0], row[1], row[2] = owners[anchor], document, place - left
                    row[3], row[4] = start, left + right
                count += 1
    return count
