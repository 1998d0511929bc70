"""Read many short runs of a document index at once, as `bounds` would one after another.

A view's records, and the offsets in a Megatron index, are read with no Python work for each run.
Any other index is asked for its `bounds`.
"""

import numpy as np
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.formats.flat import FlatTokens
from tokenmill.formats.lazy import lazy
from tokenmill.formats.protocol import Offsets, Tokens
from tokenmill.storage.read_ahead import ScatteredReads
from tokenmill.tokens.compose import Restated, files_of
from tokenmill.tokens.labels import MaskInSign
from tokenmill.tokens.placement import edges_of
from tokenmill.tokens.view_tokens import ViewTokens

_UNASKED, _ABSENT = -2, -1


class IndexPages:
    """The index of `tokens`. Offsets are not checked, so `bounds` must have given them before."""

    def __init__(self, tokens: Tokens) -> None:
        while type(tokens) is MaskInSign or (type(tokens) is Restated and not tokens.has_bounds):
            tokens = tokens.base
        self._tokens = tokens

    def read(self, firsts: Offsets, counts: Offsets, reads: ScatteredReads) -> Offsets:
        """Return `bounds(first, first + count)` of each run, end to end."""
        edges = edges_of(counts + 1)
        out = np.empty(edges[-1], np.int64)

        def some(low: int, high: int) -> None:
            self._read_into(out[edges[low] : edges[high]], firsts[low:high], counts[low:high])

        reads.start(len(firsts), some)()
        return out

    def _read_into(self, out: Offsets, firsts: Offsets, counts: Offsets) -> None:
        if isinstance(self._tokens, ViewTokens):
            out[:] = self._tokens.bounds_of_runs(firsts, counts)
            return
        edges, at = edges_of(counts + 1), 0
        parts, is_direct = self._files.find(firsts, counts)
        for run in [*np.flatnonzero(~is_direct).tolist(), len(firsts)]:
            if at < run:
                own = slice(at, run)
                self._files.read(out[edges[at] : edges[run]], parts[own], firsts[own], counts[own])
            if run < len(firsts):
                first, at = int(firsts[run]), run + 1
                out[edges[run] : edges[at]] = self._tokens.bounds(first, first + int(counts[run]))

    @lazy
    def _files(self) -> "_OffsetTables":
        return _OffsetTables(files_of([self._tokens]))


class _OffsetTables:
    """The byte offsets of the documents in some files, where their indexes list them."""

    def __init__(self, parts: list[Tokens]) -> None:
        self._parts = parts
        self._firsts = edges_of(np.array([part.num_documents or 0 for part in parts]))
        self._starts = edges_of(np.array(list(map(len, parts))))
        self._log_widths = np.log2([part.dtype.itemsize for part in parts]).astype(np.int64)
        self._blobs: dict[int, storage.Blob] = {}
        self._tables = np.full(len(parts), _UNASKED)  # the byte at which each part's table begins

    def find(self, firsts: Offsets, counts: Offsets) -> tuple[Offsets, NDArray[np.bool_]]:
        """Return the part in which each run begins, and whether its table holds the whole run."""
        parts = self._firsts.searchsorted(firsts, "right") - 1
        for number in set(parts[self._tables[parts] == _UNASKED].tolist()):
            part, at = self._parts[number], _ABSENT
            if isinstance(part, FlatTokens) and (table := part.offset_table()):
                self._blobs[number], at = table
            self._tables[number] = at
        return parts, (self._tables[parts] >= 0) & (firsts + counts < self._firsts[parts + 1])

    def read(self, out: Offsets, parts: Offsets, firsts: Offsets, counts: Offsets) -> None:
        offsets = self._tables[parts] + 8 * (firsts - self._firsts[parts])
        blobs, sizes = list(map(self._blobs.__getitem__, parts.tolist())), counts + 1
        storage.read_ranges(blobs, offsets.tolist(), (8 * sizes).tolist(), out)
        out >>= self._log_widths[parts].repeat(sizes)
        out += self._starts[parts].repeat(sizes)
