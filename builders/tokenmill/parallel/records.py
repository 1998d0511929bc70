"""Work records: what each unit of a job leaves on the disk, so that a rerun can skip it.

A record is one file, which appears whole or not at all. It holds numbered sections of bytes, and
begins with the start, the end and the checksum of each. So a later step can read and check a few
sections of every record, which is how a grouping is cut by hash range.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from xxhash import xxh3_64_intdigest

from tokenmill import storage
from tokenmill.errors import DataError, NotFoundError
from tokenmill.storage.checksums import digest

if TYPE_CHECKING:
    import pyarrow as pa

Sections = Sequence[Any]  # each is bytes, or any other contiguous buffer

_ENTRY = 3 * 8


@dataclass(frozen=True)
class Record:
    path: str

    def exists(self) -> bool:
        return storage.stat(self.path) is not None

    def write(self, sections: Sections) -> None:
        sizes = np.array([memoryview(section).nbytes for section in sections], np.uint64)
        ends = np.cumsum(sizes) + np.uint64(_ENTRY * len(sections))
        checksums = np.array(list(map(xxh3_64_intdigest, sections)), np.uint64)
        with storage.atomic_write(self.path) as file:
            file.write(np.stack([ends - sizes, ends, checksums], 1).astype("<u8").tobytes())
            file.writelines(sections)

    def read(self, first: int = 0, last: int = 1) -> bytes:
        """Return sections `first` to `last - 1`, end to end. A damaged record is removed."""
        header = self._bytes(first * _ENTRY, last * _ENTRY)
        if len(header) != (last - first) * _ENTRY:
            self._discard()
        entries = np.frombuffer(header, "<u8").reshape(-1, 3).tolist()
        low, high = entries[0][0], entries[-1][1]
        if not low <= high < 1 << 62:
            self._discard()
        data = memoryview(content := self._bytes(low, high))
        for start, end, checksum in entries:
            if xxh3_64_intdigest(data[start - low : end - low]) != checksum:
                self._discard()
        return content

    def read_table(self) -> "pa.Table":
        """Return the table of a record that `table_sections` made."""
        import pyarrow as pa

        return pa.ipc.open_stream(self.read()).read_all()

    def _bytes(self, start: int, stop: int) -> bytes:
        try:
            return storage.read_bytes(self.path, start, stop)
        except NotFoundError:  # another worker found the damage first
            self._discard()

    def _discard(self) -> NoReturn:
        storage.remove(self.path)
        raise DataError(f"{self.path} was damaged, and is removed. Run the same command again.")


def table_sections(table: "pa.Table") -> Sections:
    """Return the sections of a record that holds one Arrow table."""
    import pyarrow as pa

    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return [sink.getvalue()]


def records_for(folder: str, step: str, key: Any, units: Sequence[Any]) -> list[Record]:
    """Name a record in `folder` for each of `units`.

    `key` is everything else that the results depend on. It and the units must be plain data, as
    JSON holds it. A job that differs in any of them finds none of these records.
    """
    own = storage.join(folder, f"{step}-{_digest(key)}")
    return [Record(storage.join(own, _digest(unit))) for unit in units]


def _digest(value: Any) -> str:
    return digest(json.dumps(value, sort_keys=True).encode())
