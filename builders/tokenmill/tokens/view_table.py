"""Read one table of `view.rows`: runs of its records, or those that hold ranges of the view.

A read finds its pages in the page table, and fetches only their records. A small view comes to
hold all its records, once reading them singly has cost as much.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.formats.lazy import lazy
from tokenmill.formats.protocol import Offsets
from tokenmill.formats.view import PAGE_START, decode_records, page_size
from tokenmill.tokens.placement import around, edges_of, runs

START, BASE_START, BASE_DOCUMENT, COLUMN_ROW = range(4)  # the numbers of a piece's record
FIRST_PIECE = 1  # in a document's record, after its START

_MOST_HELD, _BYTES_A_READ = 128 << 20, 4096


class ViewTable:
    """`count` records and the closing one, from byte `first` of `blob` on."""

    def __init__(
        self, blob: storage.Blob, name: str, first: int, widths: Sequence[int], count: int
    ) -> None:
        self._blob, self._name, self._first, self._widths = blob, name, first, widths
        self.count, self.size, self._page = count, sum(widths), page_size(count)
        self._runs_read = 0
        self._held: NDArray[np.void] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runs_read": 0, "_held": None}

    @lazy
    def _pages(self) -> Offsets:
        return self._read_pages()

    def _read_pages(self) -> Offsets:
        starts = np.empty(-(-self.count // self._page), PAGE_START)
        self._blob.read_into(starts, self._first + (self.count + 1) * self.size)
        return starts

    def run(self, first: int, last: int, *columns: int) -> list[Offsets]:
        """Return some numbers of records `first` to `last - 1`."""
        data = np.empty((last - first) * self.size + 8, np.uint8)
        if (held := self._hold(1)) is not None:
            data[:-8] = held[first:last].view(np.uint8)
        else:
            self._blob.read_into(data[:-8], self._first + first * self.size)
        return [decode_records(data, self._widths, column) for column in columns]

    def record_at(self, offset: int) -> int:
        """Return the number of the record that holds the view's token at `offset`."""
        first = (int(self._pages.searchsorted(offset, "right")) - 1) * self._page
        (bounds,) = self.run(first, min(first + self._page, self.count) + 1, START)
        return first + int(bounds.searchsorted(offset, "right")) - 1

    def runs(self, firsts: Offsets, counts: Offsets, *columns: int) -> list[Offsets]:
        """Return some numbers of each record in many runs, end to end."""
        return self._read(firsts, counts, columns)

    def base_ranges(self, starts: Offsets, lengths: Offsets) -> tuple[Offsets, Offsets]:
        """Return the starts and lengths, in the base, of what these ranges of the view hold."""
        starts, firsts, counts = self._find(starts, lengths)
        ours, theirs = self._read(firsts, counts, (START, BASE_START))
        # A run's last record starts at or past the range's stop, so it gives no piece.
        low = np.maximum(ours, starts.repeat(counts))[:-1]
        sizes = np.minimum(ours[1:], (starts + lengths).repeat(counts)[:-1]) - low
        (inside,) = (sizes > 0).nonzero()
        if (sizes := sizes[inside]).sum() != lengths.sum():
            raise DataError(f"{self._name} is damaged. Make the view again.")
        return theirs[inside] + low[inside] - ours[inside], sizes

    def _find(self, starts: Offsets, lengths: Offsets) -> tuple[Offsets, Offsets, Offsets]:
        """Return each range's start as its records count, and the first and number of those."""
        lows, highs = around(self._pages, starts, starts + lengths)
        firsts = lows * self._page
        return starts, firsts, np.minimum(highs * self._page, self.count) + 1 - firsts

    def _bytes_at(self, records: Offsets) -> Offsets:
        return records * self.size + self._first

    def _read(self, firsts: Offsets, counts: Offsets, columns: Sequence[int]) -> list[Offsets]:
        """Read runs of records, end to end."""
        data = np.empty(int(counts.sum()) * self.size + 8, np.uint8)
        if (held := self._hold(len(firsts))) is not None:
            held.take(runs(firsts, counts), out=data[:-8].view(held.dtype), mode="clip")
        else:
            offsets, sizes = self._bytes_at(firsts), counts * self.size
            storage.read_ranges(
                [self._blob] * len(sizes), offsets.tolist(), sizes.tolist(), data[:-8]
            )
        return [decode_records(data, self._widths, column) for column in columns]

    def _hold(self, reads: int) -> NDArray[np.void] | None:
        """Return all the records if they are few, and enough single reads have been made."""
        self._runs_read += reads
        size = (self.count + 1) * self.size
        is_due = self._runs_read * _BYTES_A_READ > size
        if self._held is None and is_due and self._blob.size <= _MOST_HELD:
            self._held = self._all_records()
        return self._held

    def _all_records(self) -> NDArray[np.void]:
        data = np.empty((self.count + 1) * self.size, np.uint8)
        self._blob.read_into(data, self._first)
        return data.view(f"V{self.size}")


class JoinedTables(ViewTable):
    """Tables of one view as one, for `base_ranges`. No range may run from one into the next.

    `lengths` has the tokens of each. Their records are numbered end to end, closing ones included.
    """

    def __init__(self, tables: Sequence[ViewTable], lengths: Offsets) -> None:
        self._tables, self._starts = tables, edges_of(lengths)
        self._counts, self._page_sizes, self._first_bytes = np.array(
            [(table.count, table._page, table._first) for table in tables]
        ).T
        self._first_records = edges_of(self._counts + 1)
        self._first_pages = edges_of(-(-self._counts // self._page_sizes))
        one = tables[0]
        super().__init__(one._blob, one._name, 0, one._widths, int(self._first_records[-1]) - 1)

    def _read_pages(self) -> Offsets:
        pairs = zip(self._tables, self._starts, strict=False)
        return np.concatenate([table._read_pages() + start for table, start in pairs])

    def _find(self, starts: Offsets, lengths: Offsets) -> tuple[Offsets, Offsets, Offsets]:
        lows, highs = around(self._pages, starts, starts + lengths)
        own = self._first_pages.searchsorted(lows, "right") - 1
        page, before = self._page_sizes[own], self._first_pages[own]
        firsts = (lows - before) * page
        counts = np.minimum((highs - before) * page, self._counts[own]) + 1 - firsts
        return starts - self._starts[own], firsts + self._first_records[own], counts

    def _bytes_at(self, records: Offsets) -> Offsets:
        own = self._first_records.searchsorted(records, "right") - 1
        places: Offsets = (records - self._first_records[own]) * self.size + self._first_bytes[own]
        return places

    def _all_records(self) -> NDArray[np.void]:
        return np.concatenate([table._all_records() for table in self._tables])
