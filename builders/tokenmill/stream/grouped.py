"""The packings that follow the document index: "documents", "best-fit" and uneven "windows".

Documents are taken in fixed groups. One pass over the index counts each group's rows, and only
those counts are kept: a few bytes for thousands of documents. Reading a row finds its group by
bisection and lays that group out again, unless it was laid out lately.
"""

import contextlib
from typing import NamedTuple

import numpy as np

from tokenmill import storage
from tokenmill.errors import DataError, StorageError
from tokenmill.formats.lazy import lazy
from tokenmill.formats.protocol import Tokens
from tokenmill.ragged import Ragged
from tokenmill.report import progress
from tokenmill.storage.checksums import digest
from tokenmill.stream.best_fit import best_fit
from tokenmill.stream.pieces import Numbers, Packer, Pieces
from tokenmill.tokens.compose import with_bounds

# These three decide which documents share a row, so saved states depend on them.
_MIN_GROUP, _MAX_GROUP = 1 << 11, 1 << 16
_ROWS_A_GROUP = 128  # a group's last row is half empty on average

_SAVE_COUNTS_FROM = 1 << 18  # documents; fewer are counted again in about a tenth of a second
_NONE = np.zeros(1, np.int64)


class _Layout(NamedTuple):
    """A group's rows: first those cut from one document each, then those that several share."""

    bounds: Numbers
    firsts: Numbers  # each document's first row of its own, then the total
    tails: Numbers  # the documents whose last, short pieces share rows, row after row
    edges: Numbers  # where each shared row begins in `tails`, then the total

    @property
    def rows(self) -> int:
        return int(self.firsts[-1]) + len(self.edges) - 1


class GroupedRows(Packer):
    """`kept` is how many documents' layouts may stay in memory, at 32 bytes each."""

    def __init__(
        self, tokens: Tokens, context: int, packing: str, cache: storage.Cache, kept: int
    ) -> None:
        self._given, self.context, self._packing = tokens, context, packing
        self._context, self._cache, self._kept = context, cache, kept
        self.first_input = tokens.eos_id if packing == "windows" else None
        self.last_is_input = True
        self._layouts: dict[int, _Layout] = {}

    @property
    def tokens(self) -> Tokens:
        return self._given

    @property
    def rows(self) -> int:
        return int(self._firsts[-1])

    @property
    def groups(self) -> int:
        return len(self._firsts) - 1 if self._packing == "best-fit" else 0

    @lazy
    def _firsts(self) -> Numbers:
        tokens = self._tokens = with_bounds(self._given)
        self._documents = tokens.num_documents or 0
        wanted = _ROWS_A_GROUP * self.context * self._documents // max(len(tokens), 1)
        self._size = min(max(wanted, _MIN_GROUP), _MAX_GROUP)
        self._groups = -(-self._documents // self._size)
        self._capacity = self._kept // self._size + 2
        self._saved = ""
        if self._packing == "best-fit" and self._documents >= _SAVE_COUNTS_FROM:
            key = f"{tokens.identity()} {self._documents} {self.context} {self._size}"
            self._saved = storage.join(self._cache.folder(), "rows", digest(key.encode()))
        return np.concatenate([_NONE, self._counts().cumsum()])

    def locate(self, rows: Numbers, by_document: bool = False) -> Pieces:
        found = Ragged.from_rows([np.array(self._pieces(row)) for row in rows.tolist()])
        starts, stops, documents = found.values.T
        return Pieces(starts, stops - starts, documents, found.offsets)

    def _pieces(self, row: int) -> list[tuple[int, int, int]]:
        group = self._group_of(row)
        bounds, firsts, tails, edges = layout = self._layout(group)
        if layout.rows != self._firsts[group + 1] - self._firsts[group]:
            raise DataError(
                "The document index has changed since its rows were counted. "
                + (f"Remove {self._saved} and " if self._saved else "Check the data and ")
                + "make the stream again."
            )
        row -= int(self._firsts[group])
        base = group * self._size
        if row < firsts[-1]:
            document = int(firsts.searchsorted(row, "right")) - 1
            start = int(bounds[document] + (row - firsts[document]) * self._context)
            stop = start + self._context + (self._packing != "windows")
            return [(start, min(stop, int(bounds[document + 1])), base + document)]
        row -= int(firsts[-1])
        documents = tails[edges[row] : edges[row + 1]]
        stops = bounds[documents + 1]
        starts = stops - (stops - bounds[documents]) % self._context
        return list(zip(starts.tolist(), stops.tolist(), (base + documents).tolist(), strict=True))

    def extent(self, rows: range) -> tuple[int, int]:
        if self._packing != "best-fit":
            return super().extent(rows)
        first, last = self._group_of(rows[0]), self._group_of(rows[-1])
        return int(self._layout(first).bounds[0]), int(self._layout(last).bounds[-1])

    def _group_of(self, row: int) -> int:
        return int(self._firsts.searchsorted(row, "right")) - 1

    def _layout(self, group: int) -> _Layout:
        if (layout := self._layouts.get(group)) is None:
            if len(self._layouts) >= self._capacity:
                self._layouts.clear()
            layout = self._layouts[group] = self._lay_out(group)
        return layout

    def _lay_out(self, group: int) -> _Layout:
        first = group * self._size
        bounds = self._tokens.bounds(first, min(first + self._size, self._documents))
        lengths = np.diff(bounds)
        tails, edges = _NONE[:0], _NONE
        if self._packing == "documents":
            # A last token alone in a row would have no target, and a loss over none is NaN.
            own = -(-np.maximum(lengths - 1, 0) // self._context)
        else:
            own = lengths // self._context
        if self._packing == "best-fit":
            tails, edges = best_fit(lengths % self._context, self._context)
        return _Layout(bounds, np.concatenate([_NONE, own.cumsum()]), tails, edges)

    def _counts(self) -> Numbers:
        # The saved counts only spare time: if they are absent, torn or unwritable, count.
        if self._saved:
            with contextlib.suppress(StorageError):
                saved = storage.read_bytes(self._saved, 0, 8 * self._groups + 16)
                body, checksum = saved[:-16], saved[-16:]
                if len(body) == 8 * self._groups and digest(body).encode() == checksum:
                    return np.frombuffer(body, "<i8")
        counts = np.empty(self._groups, "<i8")
        with progress("counting rows", self._documents, "doc") as advance:
            for group in range(self._groups):
                layout = self._layout(group)
                counts[group] = layout.rows
                advance(len(layout.bounds) - 1)
        if self._saved:
            with contextlib.suppress(StorageError):
                body = counts.tobytes()
                storage.write_bytes(self._saved, body + digest(body).encode())
        return counts
