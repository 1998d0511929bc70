"""The Parquet file beside a shard, which has a row for each of its documents.

It is written whole, in row groups small enough that one document's columns cost one short read.
"""

import io
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.formats.protocol import Names

GROUP_ROWS = 1 << 12


def columns_bytes(columns: Mapping[str, Sequence[pa.Array]]) -> bytes:
    """Encode the Parquet file. The same rows give the same bytes, however they were batched."""
    table = pa.table({name: pa.concat_arrays(parts) for name, parts in columns.items()})
    pq.write_table(table, sink := pa.BufferOutputStream(), GROUP_ROWS, compression="zstd")
    return bytes(sink.getvalue())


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
