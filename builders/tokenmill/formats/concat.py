"""Several `Tokens` end to end.

A running total of lengths maps an offset to its part by bisection. Opening costs one `len` a part
and reads nothing. `gather` works out every row's file and byte offset in numpy, which leaves one
system call a row.
"""

import bisect
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.errors import UsageError
from tokenmill.formats.flat import ByteRanges, FlatTokens, is_plain_file
from tokenmill.formats.lazy import lazy
from tokenmill.formats.masks import mask_of
from tokenmill.formats.protocol import Backing, Ids, Names, Offsets, Place, TokenInfo, Tokens
from tokenmill.ragged import arrow_numbers
from tokenmill.storage.checksums import digest

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")


class _Blobs(dict[int, storage.Blob]):
    """The file of each part by its number, opened when it is first read."""

    def __init__(self, parts: Sequence[Tokens]) -> None:
        self._parts = parts

    def __missing__(self, number: int) -> storage.Blob:
        return self.setdefault(number, cast(FlatTokens, self._parts[number]).blob)


class Concat(Tokens):
    """The `parts` end to end.

    `identity` is a hash, or a function that gives one, to use instead of asking every part.
    """

    def __init__(
        self, parts: Sequence[Tokens], identity: str | Callable[[], str] | None = None
    ) -> None:
        if not parts:
            raise UsageError("There are no tokens to join: the list is empty.")
        self.parts = tuple(parts)
        self.info = joint_info(part.info for part in self.parts)
        self._starts = list(accumulate(map(len, self.parts), initial=0))
        self._edges = np.array(self._starts, np.int64)
        self._identity = identity

    def __len__(self) -> int:
        return self._starts[-1]

    def read_into(self, out: Ids, start: int) -> None:
        for number, low, high in _overlaps(self._starts, start, start + len(out)):
            part, base = self.parts[number], self._starts[number]
            into = out[base + low - start : base + high - start]
            if part.info.dtype == out.dtype:
                part.read_into(into, low)
            else:
                into[:] = part[low:high]

    def gather(self, starts: Offsets, out: Ids) -> None:
        if not out.size:
            return
        if len(self.parts) == 1:
            self.parts[0].gather(starts, out)
            return
        blobs, shifts, limits = self._files
        numbers = self._edges[1:].searchsorted(starts, "right")
        direct = starts + out.shape[1] <= limits[numbers]
        found = out
        if not direct.all():
            self._gather_others(np.flatnonzero(~direct), starts, numbers, out)
            starts, numbers = starts[direct], numbers[direct]
            found = np.empty((len(starts), out.shape[1]), out.dtype)
        if len(starts):
            offsets = (starts * out.itemsize + shifts[numbers]).tolist()
            storage.gather(list(map(blobs.__getitem__, numbers.tolist())), offsets, found)
            if found is not out:
                out[direct] = found

    def _gather_others(self, rows: Offsets, starts: Offsets, numbers: Offsets, out: Ids) -> None:
        """Read the rows that cross from one part into the next, or whose part is no plain file."""
        crossing = starts[rows] + out.shape[1] > self._edges[numbers[rows] + 1]
        for row in rows[crossing].tolist():
            self.read_into(out[row], int(starts[row]))
        rows = rows[~crossing]
        for number in np.unique(numbers[rows]).tolist():
            mine, part = rows[numbers[rows] == number], self.parts[number]
            found = np.empty((len(mine), out.shape[1]), part.dtype)
            part.gather(starts[mine] - self._starts[number], found)
            out[mine] = found

    @lazy
    def _files(self) -> tuple["_Blobs", Offsets, Offsets]:
        """Each part's file, with its shift (added to a joint byte offset) and its end.

        The end is -1 for a part that is not a plain file, so that no read goes to it directly.
        """
        dtype = self.dtype
        headers = np.array(
            [
                part.header if is_plain_file(part) and part.info.dtype == dtype else -1
                for part in self.parts
            ]
        )
        shifts = headers - self._edges[:-1] * dtype.itemsize
        return _Blobs(self.parts), shifts, np.where(headers < 0, -1, self._edges[1:])

    def prefetch(self, start: int, stop: int) -> None:
        for number, low, high in _overlaps(self._starts, start, min(stop, len(self))):
            self.parts[number].prefetch(low, high)

    def read_ranges(self, starts: Offsets, lengths: Offsets, out: Ids) -> None:
        direct, in_files = self._in_bytes(starts, lengths)
        if direct.all():
            storage.read_ranges(*in_files, out)
            return
        edges, (files, offsets, sizes), at = np.append(0, lengths.cumsum()).tolist(), in_files, 0
        for before, row in enumerate([*np.flatnonzero(~direct).tolist(), len(starts)]):
            own = slice(at - before, row - before)  # the direct ranges since the last other one
            storage.read_ranges(files[own], offsets[own], sizes[own], out[edges[at] : edges[row]])
            if (at := row + 1) <= len(starts):
                self.read_into(out[edges[row] : edges[at]], int(starts[row]))

    def prefetch_ranges(self, starts: Offsets, lengths: Offsets) -> None:
        direct, in_files = self._in_bytes(starts, lengths)
        storage.prefetch_ranges(*in_files)
        if len(in_files[0]) < len(starts):
            super().prefetch_ranges(starts[~direct], lengths[~direct])

    def _in_bytes(self, starts: Offsets, lengths: Offsets) -> tuple[NDArray[np.bool_], ByteRanges]:
        """Find which ranges lie inside one plain file, and the bytes that those take there."""
        blobs, shifts, limits = self._files
        numbers = self._edges[1:].searchsorted(starts, "right")
        direct = starts + lengths <= limits[numbers]
        numbers, width = numbers[direct], self.info.dtype.itemsize
        offsets, sizes = starts[direct] * width + shifts[numbers], lengths[direct] * width
        files = list(map(blobs.__getitem__, numbers.tolist()))
        return direct, (files, offsets.tolist(), sizes.tolist())

    def backing(self) -> Backing:
        files, index_bytes, versions = zip(*(part.backing() for part in self.parts), strict=True)
        version = digest(" ".join(versions).encode()) if any(versions) else ""
        return Backing(sum(files), sum(index_bytes), version)

    def locate(self, offset: int) -> Place:
        number = self._part_at(offset)
        return self.parts[number].locate(offset - self._starts[number])

    @lazy
    def _firsts(self) -> list[int] | None:
        """The number of each part's first document, and then the total."""
        firsts = [0]
        for part in self.parts:
            if (count := part.num_documents) is None:
                return None
            firsts.append(firsts[-1] + count)
        return firsts

    @property
    def num_documents(self) -> int | None:
        return None if self._firsts is None else self._firsts[-1]

    def bounds(self, first: int, last: int) -> Offsets:
        if self._firsts is None:
            return super().bounds(first, last)
        if first == last:
            if first in (0, self._firsts[-1]):
                return np.array([len(self) if first else 0], np.int64)
            return self.bounds(first, first + 1)[:1]
        out = np.empty(last - first + 1, np.int64)
        for number, low, high in _overlaps(self._firsts, first, last):
            at = self._firsts[number] + low - first
            out[at : at + high - low + 1] = (
                self.parts[number].bounds(low, high) + self._starts[number]
            )
        return out

    def document_ranges(self, first: int, last: int) -> Iterator[tuple[int, int, int]]:
        """Yield each part that holds some of these documents, with their numbers in that part."""
        return _overlaps(self._firsts, first, last) if self._firsts else iter(())

    def part_with(self, document: int) -> tuple[Tokens, int]:
        """Return the part that holds a document, and the number of that part's first."""
        assert self._firsts is not None
        number = bisect.bisect_right(self._firsts, document) - 1
        return self.parts[number], self._firsts[number]

    def column_table(self, first: int, last: int, names: Names = None) -> "pa.Table | None":
        parts, ranges = self.parts, self.document_ranges(first, last)
        return joined_columns([(parts[n].column_table(a, b, names), b - a) for n, a, b in ranges])

    @lazy
    def mask(self) -> Tokens | None:
        if all(part.mask is None for part in self.parts):
            return None
        return Concat(list(map(mask_of, self.parts)))

    def document_at(self, offset: int) -> int:
        if self._firsts is None:
            return super().document_at(offset)
        number = self._part_at(offset)
        return self._firsts[number] + self.parts[number].document_at(offset - self._starts[number])

    def identity(self) -> str:
        if not isinstance(self._identity, str):
            self._identity = (self._identity or self._of_parts)()
        return self._identity

    def _of_parts(self) -> str:
        return digest(" ".join(part.identity() for part in self.parts).encode())

    def _part_at(self, offset: int) -> int:
        return bisect.bisect_right(self._starts, offset, hi=len(self.parts)) - 1


def joint_info(infos: Iterable[TokenInfo]) -> TokenInfo:
    """Combine `infos` into what holds for all, with a dtype that is wide enough for each."""
    distinct = list({id(info): info for info in infos}.values())
    if len(distinct) == 1:
        return distinct[0]
    dtype = np.result_type(*{info.dtype for info in distinct})
    vocabularies = {info.vocab_size or 0 for info in distinct}
    row_length = _only({info.row_length for info in distinct})
    return TokenInfo(
        dtype=dtype if dtype.kind in "iu" else np.dtype(np.int64),
        vocab_size=None if 0 in vocabularies else max(vocabularies),
        eos_id=_only({info.eos_id for info in distinct}),
        tokenizer=_only({info.tokenizer for info in distinct} - {None}),
        row_length=row_length,
        rows_are_samples=bool(row_length) and all(info.rows_are_samples for info in distinct),
        block_tokens=max(info.block_tokens or 0 for info in distinct) or None,
        remote=any(info.remote for info in distinct),
        cache_limit=min((i.cache_limit for i in distinct if i.cache_limit), default=None),
    )


def joined_columns(runs: Sequence[tuple["pa.Table | None", int]]) -> "pa.Table | None":
    """Join tables of columns, each given with its number of documents.

    A column is null for the documents of a table that lacks it.
    """
    if (some := next((table for table, _ in runs if table is not None), None)) is None:
        return None
    if len(runs) == 1:
        return some
    import pyarrow as pa

    name = some.column_names[0]
    tables = [pa.table({name: pa.nulls(n)}) if table is None else table for table, n in runs]
    doubles = {f.name for table in tables for f in table.schema if f.type == pa.float64()}
    for number, table in enumerate(tables):
        for place, field in enumerate(table.schema if doubles else ()):
            if field.type == pa.float32() and field.name in doubles:
                wide = as_type(table[place], pa.float64())
                tables[number] = tables[number].set_column(place, field.name, wide)
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise UsageError(
            f"These documents' columns differ in type ({error}). Open one source at a time."
        ) from None


def take(table: "pa.Table", rows: Offsets) -> "pa.Table":
    return table.take(arrow_numbers(rows))


def as_type(column: "pa.ChunkedArray", kind: "pa.DataType") -> "pa.ChunkedArray":
    """Cast a column. A float32 that prints as 0.65 becomes the double 0.65, and not one below."""
    import pyarrow as pa

    if column.type == pa.float32() and kind == pa.float64():
        column = column.cast(pa.string())
    return column if column.type == kind else column.cast(kind)


def _only(values: set[T]) -> T | None:
    return values.pop() if len(values) == 1 else None


def _overlaps(edges: list[int], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """Yield each part that a range touches, with the range in that part's own numbering."""
    while start < stop:
        number = bisect.bisect_right(edges, start) - 1
        end = min(stop, edges[number + 1])
        yield number, start - edges[number], end - edges[number]
        start = end
