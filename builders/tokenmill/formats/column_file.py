"""The Parquet file beside a shard, which has a row for each of its documents.

Its row groups are small enough that one document's columns cost one short read.
"""

import contextlib
import io
import weakref
from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.formats.concat import take
from tokenmill.formats.lazy import lazy
from tokenmill.formats.protocol import Names, Offsets
from tokenmill.formats.spilled_table import SpilledTable, has_room

GROUP_ROWS = 1 << 12  # the most in a row group
GROUP_BYTES = 4 << 20  # wide rows come in smaller groups, of this size or up to twice as much

_MOST_HELD = 128 << 20  # bytes of decoded files, in the whole process
_SPILLED_PART = 32 << 20  # bytes that are decoded at once, for a file that is not held
_held_bytes: dict[int, int] = {}  # by the `id` of each living `ColumnFile`

_Key = tuple[str, ...] | None  # the names of the columns that are read


class ColumnsWriter:
    """Writes rows as they come, in row groups of one size, as `ColumnFile` expects.

    The first rows decide that size. The same rows give the same bytes, however they were batched.
    """

    def __init__(self, file: "BinaryIO | pa.NativeFile", schema: pa.Schema) -> None:
        self.schema, self._waiting = schema, pa.Table.from_batches([], schema)
        self._writer = pq.ParquetWriter(file, schema, compression="zstd")
        self._rows, self._group, self._is_settled = 0, 1, False

    def add(self, table: pa.Table) -> Offsets:
        """Add rows, and return their numbers."""
        self._waiting = pa.concat_tables([self._waiting, table])
        self._rows += len(table)
        while len(self._waiting) >= self._group:
            group = _in_one_chunk(self._waiting.slice(0, self._group))
            self._is_settled |= self._group == GROUP_ROWS or group.nbytes >= GROUP_BYTES
            if self._is_settled:
                self._writer.write_table(group)
                self._waiting = self._waiting.slice(self._group)
            else:
                self._group = min(2 * self._group, GROUP_ROWS)
        return np.arange(self._rows - len(table), self._rows)

    def close(self) -> None:
        try:
            if len(self._waiting):
                self._writer.write_table(_in_one_chunk(self._waiting))
        finally:
            self._writer.close()


def _in_one_chunk(table: pa.Table) -> pa.Table:
    """Copy each column to one array, which shows nothing of the batches that it came in."""
    columns = [pa.concat_arrays(column.chunks) for column in table.columns]
    return pa.Table.from_arrays(columns, schema=table.schema)


def parse_columns(data: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)


class ColumnFile:
    """Reads rows. It remembers the last row groups, for callers that go row by row.

    A caller that jumps about decodes a whole group for a few rows. Once that has cost twice what
    the whole file would, the file is decoded once more: into memory if there is room, and else
    into a temporary file.
    """

    def __init__(self, blob: storage.Blob, name: str) -> None:
        self._blob, self._name = blob, name
        self._metadata: pq.FileMetaData | None = None
        self._last: tuple[object, pa.Table] | None = None
        self._held: dict[_Key, pa.Table] = {}
        self._spilled: dict[_Key, SpilledTable] = {}
        self._unwanted: Counter[_Key] = Counter()  # rows that were decoded only to be dropped
        weakref.finalize(self, _held_bytes.pop, id(self), 0)

    def rows(self, first: int, last: int, names: Names = None) -> pa.Table:
        """Read rows `first` to `last - 1`, of which there must be at least one."""
        if _key(names) in self._spilled:
            return self.take(np.arange(first, last), names)
        table, start = self._holding(first, last, last - first, names)
        return table.slice(first - start, last - first)

    def take(self, rows: Offsets, names: Names = None) -> pa.Table:
        """Read `rows`, which ascend, and of which there must be at least one."""
        parts, low = [], 0
        while low < len(rows):
            first, spilled = int(rows[low]), self._spilled.get(_key(names))
            size = spilled.part_rows if spilled else self._group_rows
            stop = (first // size + 1) * size
            high = len(rows) if _key(names) in self._held else int(rows.searchsorted(stop))
            last = int(rows[high - 1]) + 1
            table, start = self._holding(first, last, high - low, names)
            # A slice of a spilled table would keep its part mapped, with a file descriptor.
            if last - first == high - low and not spilled:
                parts.append(table.slice(first - start, last - first))
            else:
                parts.append(take(table, rows[low:high] - start))
            low = high
        return pa.concat_tables(parts)

    def forget_last(self) -> None:
        """Free the row groups that were read last."""
        self._last = None

    @lazy
    def _group_rows(self) -> int:
        with self._explained():
            self._metadata = self._open().metadata
            return max(int(self._metadata.row_group(0).num_rows), 1)

    def _holding(self, first: int, last: int, wanted: int, names: Names) -> tuple[pa.Table, int]:
        """Return a table that holds rows `first` to `last - 1`, and the row that it begins with."""
        key, size, start = _key(names), self._group_rows, 0
        if spilled := self._spilled.get(key):
            table, start = spilled.holding(first, last)
        elif (table := self._held.get(key)) is None:
            groups = range(first // size, (last - 1) // size + 1)
            if (held := self._last) is None or held[0] != (groups, key):
                held = (groups, key), self._read(groups, names)
                self._last = held if len(groups) <= 2 else None
                self._unwanted[key] += len(held[1])
                self._hold_if_due(names, held[1])
            self._unwanted[key] -= wanted
            table, start = held[1], groups.start * size
        if table.num_columns and start + len(table) < last:
            raise DataError(f"{self._name} has fewer rows than its shard has documents.")
        return table, start

    def _hold_if_due(self, names: Names, sample: pa.Table) -> None:
        assert self._metadata is not None
        key, rows = _key(names), self._metadata.num_rows
        if self._unwanted[key] <= 2 * rows + len(sample):
            return
        self._unwanted[key], room = 0, _MOST_HELD - sum(list(_held_bytes.values()))
        groups = range(self._metadata.num_row_groups)
        stored = map(self._metadata.row_group, groups)
        size = sample.nbytes * rows // len(sample)
        if names is None:  # later rows may be wider than the sample's
            size = max(size, sum(group.total_byte_size for group in stored))
        # Whoever wants damaged rows will be told, and a full disk costs only time.
        with contextlib.suppress(DataError, OSError):
            if size <= room:
                whole = self._held[key] = self._read(groups, names).combine_chunks()
                _held_bytes[id(self)] = _held_bytes.get(id(self), 0) + whole.nbytes
            elif has_room(size):
                step = max(len(groups) * _SPILLED_PART // max(size, 1), 1)
                parts = (self._read(groups[at : at + step], names) for at in groups[::step])
                self._spilled[key] = SpilledTable(parts, step * self._group_rows)

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError, IndexError) as error:
            raise DataError(
                f"{self._name} cannot be read ({error}). Run `tokenmill verify` on its dataset."
            ) from None

    def _open(self) -> pq.ParquetFile:
        # Arrow's own threads would call back into Python, which can abort an exit.
        return pq.ParquetFile(_BlobFile(self._blob), metadata=self._metadata, pre_buffer=False)

    def _read(self, groups: range, names: Names) -> pa.Table:
        with self._explained():
            file = self._open()
            wanted = [name for name in file.schema_arrow.names if names is None or name in names]
            # A name with a dot would also bring the nested field that it spells.
            return file.read_row_groups(groups, wanted, use_threads=False).select(wanted)


def _key(names: Names) -> _Key:
    return None if names is None else tuple(names)


class _BlobFile(io.RawIOBase):
    def __init__(self, blob: storage.Blob) -> None:
        self._blob, self._at = blob, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._blob.size)[whence]
        return self._at

    def read(self, size: int = -1) -> bytes:
        left = max(self._blob.size - self._at, 0)
        data = self._blob.read(self._at, left if size < 0 else min(size, left))
        self._at += len(data)
        return data
