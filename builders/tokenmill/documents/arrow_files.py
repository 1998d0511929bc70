"""What the readers of stored tables share, and the readers of Arrow and ORC files."""

import abc
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

import pyarrow as pa

from tokenmill import storage
from tokenmill.documents.arrow_rows import needed_paths, shape, stored_rows, table_paths
from tokenmill.documents.content import refuse_other_format
from tokenmill.documents.fields import KeyPath
from tokenmill.documents.reading import FETCH_AGAIN, Damage, Reading, Refusal, Rows
from tokenmill.errors import StorageError
from tokenmill.storage import signatures


class StoredRows(NamedTuple):
    """A batch of a stored table, with its place in the file and its share of the progress."""

    rows: pa.RecordBatch
    first_row: int
    size: float  # the bytes of the file that these rows stand for
    fetched: float


class StoredTable(abc.ABC):
    """The `FileReader` of a format that Arrow decodes. A subclass gives its schema and batches."""

    schema: pa.Schema

    def __init__(self, reading: Reading) -> None:
        self._reading, self._file = reading, reading.file

    @abc.abstractmethod
    def batches(self, paths: Sequence[KeyPath]) -> Iterator[StoredRows]:
        """Read the piece's rows, with at least the columns at `paths`."""

    def documents(self) -> Iterator[Rows]:
        if not len(self.schema):
            return
        reading = self._reading
        paths = table_paths(reading, self.schema)
        for batch in self.batches(needed_paths(paths)):
            try:
                with arrow_errors(self._file, "the data"):
                    for part, share in stored_rows(reading, paths, batch.rows, batch.first_row):
                        reading.advance(round(batch.size * share), round(batch.fetched * share))
                        yield part
            except Damage as damage:
                damage.place = f"from row {batch.first_row + 1}"
                raise

    def first_rows(self) -> Iterator[Any]:
        yield shape(self.schema)

    def all_rows(self) -> Iterator[Any]:
        for batch in self.batches([(name,) for name in self.schema.names]):
            with arrow_errors(self._file, "the data"):
                rows = batch.rows.to_pylist()
            yield from rows


@contextlib.contextmanager
def arrow_errors(file: storage.File, part: str) -> Iterator[None]:
    """Turn Arrow's errors into `Damage`, or into a `StorageError` if the disk failed.

    Arrow reports bad data as an OSError too, but only a failing disk has an errno.
    """
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError, IndexError) as error:
        if isinstance(error, OSError) and error.errno:
            raise StorageError(f"Cannot read {file.name}: {error}.") from error
        cause = " ".join(str(error).split())[:200].rstrip(".")
        raise Damage(f"{part} is damaged ({cause})", FETCH_AGAIN) from None


def arrow_file(file: storage.File, ranges: Iterable[tuple[int, int]]) -> pa.NativeFile:
    """Open a file for Arrow. Of a remote one, `ranges` are fetched ahead.

    A local file is read without the GIL, and not mapped: a mapping counts as resident memory.
    """
    if not storage.is_remote(file.url):
        with arrow_errors(file, "the file"):
            return pa.OSFile(file.url)
    stream = storage.open_read(file)
    storage.will_read(stream, ranges)
    return pa.PythonFile(stream, "r")


def refuse_misnamed(file: storage.File, head: bytes, named: str) -> NoReturn:
    """Refuse a file that is not in the format that its suffix names, and say what it is."""
    found = signatures.by_content(head)
    if found and found.role == "documents":
        raise Refusal(f"it is {found.what}, not {named} file", "Give it the right suffix")
    refuse_other_format(file.name, head)
    way_out = "Give it the suffix of its format, and if it is compressed, unpack it first"
    raise Refusal(f"it is not {named} file", way_out)


class ArrowTable(StoredTable):
    """Reads an Arrow IPC stream or file a record batch at a time. It is never cut into pieces."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        file = reading.file
        head = storage.read_bytes(file.url, 0, 1024)
        if not head.startswith((b"ARROW1\0\0", b"\xff\xff\xff\xff")):
            refuse_misnamed(file, head, "an Arrow")
        self._has_footer = head.startswith(b"ARROW1")
        # Arrow takes a stream that stops between two batches for a whole one.
        ending = b"ARROW1" if self._has_footer else b"\xff\xff\xff\xff\0\0\0\0"
        self._whole = storage.read_bytes(file.url, max(0, file.size - 8)).endswith(ending)
        with self._open() as (_, reader):
            self.schema = reader.schema
            shape(self.schema)  # a name that is not UTF-8 raises when it is first looked at

    @contextlib.contextmanager
    def _open(
        self, *ranges: tuple[int, int]
    ) -> Iterator[tuple[pa.NativeFile, pa.RecordBatchReader]]:
        file = self._file
        with arrow_file(file, ranges) as source, arrow_errors(file, "the Arrow data"):
            options = pa.ipc.IpcReadOptions(use_threads=False)
            opener = pa.ipc.open_file if self._has_footer else pa.ipc.open_stream
            yield source, opener(source, options=options)

    def batches(self, paths: Sequence[KeyPath]) -> Iterator[StoredRows]:
        names = list(dict.fromkeys(path[0] for path in paths))
        first = position = 0
        with self._open((0, self._file.size)) as (source, reader):
            count = reader.num_record_batches if self._has_footer else 0
            for batch in map(reader.get_batch, range(count)) if self._has_footer else reader:
                rows = batch.select(names)
                _validate(rows)
                size = self._file.size / count if count else source.tell() - position
                yield StoredRows(rows, first, size, size)
                first, position = first + len(rows), source.tell()
        if not self._whole:
            raise Damage("the Arrow stream is cut short", FETCH_AGAIN, f"after row {first}")


class OrcTable(StoredTable):
    """Reads the needed columns of an ORC file a stripe at a time. It is never cut into pieces."""

    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        file = reading.file
        if not (head := storage.read_bytes(file.url, 0, 1024)).startswith(b"ORC"):
            refuse_misnamed(file, head, "an ORC")
        with self._open() as table:
            self.schema = table.schema

    @contextlib.contextmanager
    def _open(self) -> Iterator[Any]:
        from pyarrow import orc

        with arrow_file(self._file, ()) as source, arrow_errors(self._file, "the ORC data"):
            yield orc.ORCFile(source)

    def batches(self, paths: Sequence[KeyPath]) -> Iterator[StoredRows]:
        names, first = list(dict.fromkeys(path[0] for path in paths)), 0
        with self._open() as table:
            size = self._file.size / max(table.nstripes, 1)
            for stripe in range(table.nstripes):
                rows = table.read_stripe(stripe, names)
                yield StoredRows(rows, first, size, size)
                first += len(rows)


def _validate(rows: pa.RecordBatch) -> None:
    """Check a batch's offsets, since a wrong one would read outside its buffer.

    Text is checked later, a row at a time, so that an error can name the row.
    """
    rows.validate()
    for values in rows.columns:
        binary = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}.get(values.type)
        (values.view(binary) if binary else values).validate(full=True)
