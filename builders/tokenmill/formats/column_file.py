"""The Parquet file beside a shard, which has a row for each of its documents.

Its row groups are small enough that one document's columns cost one short read.
"""

import io
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.formats.protocol import Names, Offsets

GROUP_ROWS = 1 << 12  # the most in a row group
GROUP_BYTES = 4 << 20  # wide rows come in smaller groups, of this size or up to twice as much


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
    """Reads ranges of rows. It remembers the last row groups, for callers that go row by row."""

    def __init__(self, blob: storage.Blob, name: str) -> None:
        self._blob, self._name = blob, name
        self._metadata: pq.FileMetaData | None = None
        self._last: tuple[object, pa.Table] | None = None

    def rows(self, first: int, last: int, names: Names = None) -> pa.Table:
        """Read rows `first` to `last - 1`, of which there must be at least one."""
        try:
            metadata = self._metadata = self._metadata or self._open().metadata
            size = metadata.row_group(0).num_rows
            groups = range(first // size, (last - 1) // size + 1)
            if (held := self._last) is None or held[0] != (groups, names):
                held = (groups, names), self._read(groups, names)
                self._last = held if len(groups) <= 2 else None
        except (pa.ArrowException, OSError, IndexError, ZeroDivisionError) as error:
            raise DataError(
                f"{self._name} cannot be read ({error}). Run `tokenmill verify` on its dataset."
            ) from None
        table = held[1].slice(first % size, last - first)
        if table.num_columns and len(table) != last - first:
            raise DataError(f"{self._name} has fewer rows than its shard has documents.")
        return table

    def _open(self) -> pq.ParquetFile:
        # Arrow's own threads would call back into Python, which can abort an exit.
        return pq.ParquetFile(_BlobFile(self._blob), metadata=self._metadata, pre_buffer=False)

    def _read(self, groups: range, names: Names) -> pa.Table:
        file = self._open()
        wanted = [name for name in file.schema_arrow.names if names is None or name in names]
        # A name with a dot would also bring the nested field that it spells.
        return file.read_row_groups(groups, wanted, use_threads=False).select(wanted)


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
