"""The Parquet file beside a shard, which has a row for each of its documents.

It is written whole, in row groups small enough that one document's columns cost one short read.
"""

import io
from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill import storage
from tokenmill.errors import DataError

GROUP_ROWS = 1 << 14


def columns_bytes(columns: Mapping[str, Sequence[pa.Array]]) -> bytes:
    """The same rows give the same bytes, however they were cut into arrays."""
    table = pa.table({name: pa.concat_arrays(parts) for name, parts in columns.items()})
    pq.write_table(table, sink := pa.BufferOutputStream(), GROUP_ROWS, compression="zstd")
    return bytes(sink.getvalue())


def parse_columns(data: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)


class ColumnFile:
    """Reads ranges of rows. It remembers the last row group, for callers that go row by row."""

    def __init__(self, blob: storage.Blob, name: str) -> None:
        self._blob, self._name = blob, name
        self._metadata: pq.FileMetaData | None = None
        self._last: tuple[int, pa.Table] | None = None

    def rows(self, first: int, last: int) -> pa.Table:
        """Rows `first` to `last - 1`, of which there is at least one."""
        groups = range(first // GROUP_ROWS, (last - 1) // GROUP_ROWS + 1)
        table = pa.concat_tables(list(map(self._group, groups)))
        table = table.slice(first % GROUP_ROWS, last - first)
        if len(table) != last - first:
            raise DataError(f"{self._name} has fewer rows than its shard has documents.")
        return table

    def _group(self, number: int) -> pa.Table:
        if (held := self._last) is None or held[0] != number:
            try:
                # Arrow's own threads would call back into Python, which can abort an exit.
                file = pq.ParquetFile(
                    _BlobFile(self._blob), metadata=self._metadata, pre_buffer=False
                )
                self._metadata = file.metadata
                held = self._last = number, file.read_row_group(number, use_threads=False)
            except (pa.ArrowException, OSError, IndexError) as error:
                raise DataError(
                    f"{self._name} cannot be read ({error}). Run `tokenmill verify` on its dataset."
                ) from None
        return held[1]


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
