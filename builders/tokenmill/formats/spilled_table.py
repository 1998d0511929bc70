"""Decoded columns that are too large to hold in memory, kept in a temporary file.

A process has one such file, which has no name and so outlives no kill. A read maps only the parts
that it needs, for as long as its result lives.
"""

import mmap
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable

import pyarrow as pa

_SHARE_OF_FREE_SPACE = 0.25  # of the temporary folder


class _Scratch:
    """A temporary file that is only appended to."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lives with this object)
        self._lock, self.size = threading.Lock(), 0
        weakref.finalize(self, self._file.close)

    def add(self, table: pa.Table) -> range:
        """Store a table, and return the bytes of the file that it takes."""
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table.combine_chunks())
        data = sink.getvalue()
        with self._lock:
            start = self._file.seek(self.size + -self.size % mmap.ALLOCATIONGRANULARITY)
            if self._file.write(data) < len(data):
                raise OSError("The temporary folder is full.")
            self.size = start + len(data)
        return range(start, start + len(data))

    def table(self, place: range) -> pa.Table:
        data = mmap.mmap(
            self._file.fileno(), len(place), access=mmap.ACCESS_READ, offset=place.start
        )
        return pa.ipc.open_stream(pa.py_buffer(data)).read_all()


# By process, since a forked one must not append to its parent's file.
_scratches: weakref.WeakValueDictionary[int, _Scratch] = weakref.WeakValueDictionary()


def has_room(size: int) -> bool:
    """Tell whether this process may spill `size` more bytes."""
    used = scratch.size if (scratch := _scratches.get(os.getpid())) else 0
    return used + size <= _SHARE_OF_FREE_SPACE * shutil.disk_usage(tempfile.gettempdir()).free


class SpilledTable:
    """A table that is given as `parts`, of which all but the last have `part_rows` rows."""

    def __init__(self, parts: Iterable[pa.Table], part_rows: int) -> None:
        self._scratch = _scratches[os.getpid()] = _scratches.get(os.getpid()) or _Scratch()
        self._places, self.part_rows = list(map(self._scratch.add, parts)), part_rows

    def holding(self, first: int, last: int) -> tuple[pa.Table, int]:
        """Return a table that holds rows `first` to `last - 1`, and the row that it begins with."""
        low = min(first // self.part_rows, len(self._places) - 1)
        places = self._places[low : (last - 1) // self.part_rows + 1]
        return pa.concat_tables(map(self._scratch.table, places)), low * self.part_rows
