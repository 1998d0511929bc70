"""Read Parquet as record batches: only the needed leaf columns, a few pages at a time.

A piece owns the row groups that start in it, when they are laid over the file in proportion to
their sizes. Pages are read through a small buffer and the rows in a batch adapt to their size, so
memory follows the largest page or row, never the row group. From a server, only the needed
columns' byte ranges are downloaded. With threads, a local file's small row groups are decoded a
few at a time.
"""

import contextlib
import functools
import io
import weakref
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from tokenmill import storage
from tokenmill.documents import limits
from tokenmill.documents.arrays import is_list
from tokenmill.documents.arrow_files import (
    StoredRows,
    StoredTable,
    arrow_errors,
    arrow_file,
    refuse_misnamed,
)
from tokenmill.documents.fields import KeyPath
from tokenmill.documents.prefetch import read_in_threads
from tokenmill.documents.reading import FETCH_AGAIN, Damage, Reading, Refusal

_BUFFER_BYTES = 1 << 20
_MOST_ROWS = 256  # a dictionary can make any row huge, whatever the rows before it were
_THREADS, _THREAD_BYTES = 3, 32 << 20
_SMALL_GROUP_BYTES = 64 << 20  # a larger group may hold a huge row, so it is decoded alone


def _metadata(file: storage.File) -> pq.FileMetaData:
    tail = storage.read_bytes(file.url, max(0, file.size - 8), file.size)
    length = int.from_bytes(tail[:4], "little") + 8
    if tail[4:] != b"PAR1" or length + 4 > file.size:
        head = storage.read_bytes(file.url, 0, 1024)
        if head.startswith(b"PAR1") or not head:
            raise Damage("it is cut short: its Parquet footer is missing", FETCH_AGAIN)
        if tail[4:] == b"PARE":
            raise Refusal("it is an encrypted Parquet file", "Save it again without encryption")
        refuse_misnamed(file, head, "a Parquet")
    footer = storage.read_bytes(file.url, file.size - length, file.size)
    with arrow_errors(file, "the Parquet footer"):
        return pq.ParquetFile(pa.BufferReader(b"PAR1" + footer)).metadata


# Every piece of a big file needs its footer, which can be megabytes.
_kept_metadata = functools.lru_cache(maxsize=4)(_metadata)


_threaded: "weakref.WeakSet[ParquetTable]" = weakref.WeakSet()


class ParquetTable(StoredTable):
    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self._metadata = (_metadata if reading.piece.whole else _kept_metadata)(reading.file)
        with arrow_errors(reading.file, "the Parquet footer"):
            self.schema = self._metadata.schema.to_arrow_schema()
            self._leaves = [
                leaf for field in self.schema for leaf in _leaves(field.type, (field.name,))
            ]

    def batches(self, paths: Sequence[KeyPath]) -> Iterator[StoredRows]:
        reading, file = self._reading, self._reading.file
        columns = [
            n for n, leaf in enumerate(self._leaves) if any(leaf[: len(p)] == p for p in paths)
        ]
        with arrow_errors(file, "the Parquet footer"):
            groups = self._owned_groups(columns)
        if not groups:
            return
        spans = [span for group in groups for span in group.spans]
        if spans and reading.likely_bytes is not None:
            end = min(spans)[0] + reading.likely_bytes
            spans = [(start, min(stop, end)) for start, stop in spans]
        with arrow_file(file, spans) as source:
            size = 1  # rows in a batch; a row group begins with the size that the last one reached

            def begin(group: _RowGroup) -> Generator[_Item, None, None]:
                return self._read(source, group, columns, size)

            readers = map(begin, groups)
            if reading.threads and not storage.is_remote(file.url):
                small = all(group.decoded <= _SMALL_GROUP_BYTES for group in groups)
                _threaded.add(self)  # a shuffled mix has dozens of files open, which share memory
                room = (_THREAD_BYTES if small else limits.BATCH_BYTES) // len(_threaded)
                found = read_in_threads(readers, _held_bytes, room or 1, _THREADS if small else 1)
            else:
                found = (item for reader in readers for item in reader)
            with contextlib.closing(found):
                for item in found:
                    if isinstance(item, _Loss):
                        reading.lose(item.damage, f"{item.rows:,} rows")
                    else:
                        batch, size = item
                        yield batch

    def _read(
        self, source: pa.NativeFile, group: "_RowGroup", columns: list[int], size: int
    ) -> Generator["_Item", None, None]:
        """Read a row group's batches, each with the number of rows that suits the next batch."""
        file, reader, done = self._reading.file, pq.ParquetReader(), 0
        try:
            with arrow_errors(file, f"row group {group.index}"):
                reader.open(
                    source,
                    metadata=self._metadata,
                    buffer_size=_BUFFER_BYTES,
                    pre_buffer=False,
                    page_checksum_verification=True,
                    binary_type=pa.large_binary(),
                )
                for batch in reader.iter_batches(size, [group.index], columns, use_threads=False):
                    size = _next_size(size, batch)
                    yield group.batch(batch, done), size
                    done += len(batch)
                    reader.set_batch_size(size)
                if done != group.rows:
                    raise pa.ArrowInvalid(f"it has {done} rows, not {group.rows}")
        except Damage as damage:
            yield _Loss(damage, max(0, group.rows - done))

    def _owned_groups(self, columns: list[int]) -> list["_RowGroup"]:
        """List the row groups that this piece of the file has to read."""
        piece, metadata = self._reading.piece, self._metadata
        groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        firsts = [0, *accumulate(group.num_rows for group in groups)]
        if firsts[-1] != metadata.num_rows:
            raise pa.ArrowInvalid(f"its groups have {firsts[-1]} rows, not {metadata.num_rows}")
        edges = [0, *accumulate(max(1, group.total_byte_size) for group in groups)]
        edges = [edge * piece.file.size // max(1, edges[-1]) for edge in edges]
        spans = _ColumnRanges(piece.file, metadata)
        return [
            _RowGroup(
                n,
                firsts[n],
                group.num_rows,
                group.total_byte_size,
                edges[n + 1] - edges[n],
                spans.of(n, columns),
            )
            for n, group in enumerate(groups)
            if piece.start <= edges[n] < piece.stop and group.num_rows
        ]


class _ColumnRanges:
    """Finds the byte ranges of a row group's columns, without letting damage abort the process.

    `RowGroupMetaData.column` lets a C++ exception escape if the column's entry in the footer is
    damaged. pyarrow 27, the newest that was tried, still does so, and so no release that we support
    is known to be safe. Its reader raises a Python error for the same damage. So a reader is first
    run on a blank file, and the entry is looked at only if that reader gets as far as reading.
    """

    def __init__(self, file: storage.File, metadata: pq.FileMetaData) -> None:
        self._metadata, self._blank, self._reader = metadata, _Blank(file.size), pq.ParquetReader()
        source = pa.PythonFile(self._blank, "r")
        self._reader.open(source, metadata=metadata, buffer_size=64, pre_buffer=False)

    def of(self, index: int, columns: list[int]) -> list[tuple[int, int]]:
        self._blank.was_read = False
        with contextlib.suppress(pa.ArrowException, OSError):
            next(self._reader.iter_batches(1, [index], columns, use_threads=False), None)
        if not self._blank.was_read:
            return []  # reading the group will say what is wrong
        return [_span(self._metadata.row_group(index).column(column)) for column in columns]


class _Blank(io.RawIOBase):
    """Stands in for a file of a known size, and notes whether anything tried to read it."""

    def __init__(self, size: int) -> None:
        self._size, self.was_read = size, False

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._size

    def read(self, size: int = -1) -> bytes:
        self.was_read = True
        return b""


@dataclass(frozen=True)
class _RowGroup:
    index: int
    first_row: int
    rows: int
    decoded: int  # the bytes of all its columns, uncompressed
    size: int
    spans: list[tuple[int, int]]  # the byte ranges of the needed columns

    def batch(self, batch: pa.RecordBatch, done: int) -> StoredRows:
        share = len(batch) / self.rows
        fetched = sum(stop - start for start, stop in self.spans)
        return StoredRows(batch, self.first_row + done, self.size * share, fetched * share)


@dataclass(frozen=True)
class _Loss:
    """Rows of a row group that could not be read."""

    damage: Damage
    rows: int


_Item = tuple[StoredRows, int] | _Loss


def _held_bytes(item: _Item) -> int:
    return 0 if isinstance(item, _Loss) else item[0].rows.get_total_buffer_size()


def _span(chunk: pq.ColumnChunkMetaData) -> tuple[int, int]:
    start = chunk.data_page_offset
    if chunk.has_dictionary_page and 0 < chunk.dictionary_page_offset < start:
        start = chunk.dictionary_page_offset
    return start, start + chunk.total_compressed_size


def _next_size(size: int, batch: pa.RecordBatch) -> int:
    """Choose how many rows the next batch has, so that it is about one chunk."""
    fitting = len(batch) * limits.CHUNK_BYTES // max(1, batch.get_total_buffer_size())
    return max(1, min(fitting, 4 * size, _MOST_ROWS))


def _leaves(kind: pa.DataType, path: KeyPath) -> Iterator[KeyPath]:
    """List the keys of Parquet's columns, in order. Their physical names differ by writer."""
    if isinstance(kind, pa.BaseExtensionType):
        yield from _leaves(kind.storage_type, path)
    elif kind.num_fields == 0:
        yield path
    for index in range(0 if isinstance(kind, pa.BaseExtensionType) else kind.num_fields):
        field = kind.field(index)
        yield from _leaves(field.type, path if is_list(kind) else (*path, field.name))
