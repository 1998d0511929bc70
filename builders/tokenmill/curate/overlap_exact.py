"""A table of whole documents: a sorted 64-bit hash of each body, at 24 bytes a document.

A hash only proposes a match. The stored document is then read again and compared id by id.
"""

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from tokenmill.formats.protocol import Offsets
from tokenmill.tokens.blocks import DocumentBlock, Side

_SHORT = 64  # below this many ids, a Python call for each document would cost more than its ids
_FACTORS = np.array([xxh3_64_intdigest(bytes([i])) for i in range(_SHORT)], np.uint64)


def hash_bodies(block: DocumentBlock) -> NDArray[np.uint64]:
    """Hash each document's body: a long one by xxh3, and the short ones together, as sums."""
    lengths = block.stops - block.starts
    hashes = np.zeros(len(lengths), np.uint64)
    long = np.flatnonzero(lengths >= _SHORT)
    places = map(slice, block.starts[long].tolist(), block.stops[long].tolist())
    bodies = map(block.ids.data.__getitem__, places)
    hashes[long] = np.fromiter(map(xxh3_64_intdigest, bodies), np.uint64, len(long))

    short = np.flatnonzero((lengths > 0) & (lengths < _SHORT))
    sizes = lengths[short]
    firsts = np.cumsum(sizes) - sizes
    within = np.arange(sizes.sum()) - np.repeat(firsts, sizes)
    terms = block.ids.take(within + np.repeat(block.starts[short], sizes)).astype(np.uint64)
    terms *= _FACTORS.take(within)
    hashes[short] = np.add.reduceat(terms, firsts) + sizes.astype(np.uint64)
    return hashes


class DocumentTable:
    def __init__(self, side: Side) -> None:
        self._side = side
        columns = [np.empty((3, 0), np.int64)]
        for block in side.blocks():
            lengths = block.stops - block.starts
            rows = np.stack(
                [hash_bodies(block).view(np.int64), block.starts + block.offset, lengths]
            )
            columns.append(rows[:, lengths > 0])
        self._rows = np.concatenate(columns, axis=1)
        del columns
        self.keep(np.argsort(self._rows[0], kind="stable"))

    def __len__(self) -> int:
        return int(self._rows.shape[1])

    def keep(self, entries: Offsets) -> None:
        self._rows = self._rows.take(entries, axis=1)

    def overlook(self, seen: NDArray[np.bool_]) -> None:
        """Do nothing: a document costs one lookup whether or not it was seen."""

    def places(self, entries: Offsets) -> Offsets:
        found: Offsets = self._rows[1, entries]
        return found

    def first_matches(self, block: DocumentBlock) -> tuple[Offsets, Offsets]:
        hashes = hash_bodies(block).view(np.int64)
        order, low = np.argsort(hashes), np.empty_like(hashes)
        low[order] = np.searchsorted(self._rows[0], hashes[order])  # in order, it stays in cache
        proposed = np.flatnonzero(self._rows[0].take(low, mode="clip") == hashes)
        high = np.searchsorted(self._rows[0], hashes[proposed], "right")
        found = []
        for document, first, last in np.column_stack([proposed, low[proposed], high]).tolist():
            body = block.ids[block.starts[document] : block.stops[document]].tobytes()
            for entry in range(first, last):
                start, length = self._rows[1:, entry].tolist()
                if self._side.read(start, start + length).tobytes() == body:
                    found.append((document, entry))
                    break
        documents, entries = np.array(found, np.int64).reshape(-1, 2).T
        return documents, entries

    def all_matches(self, block: DocumentBlock, seen: NDArray[np.bool_]) -> tuple[Offsets, Offsets]:
        documents, entries = self.first_matches(block)
        return block.starts[documents], entries
