"""A remote file as a seekable stream that downloads ahead of its consumer.

The file is fetched in segments, each a ranged request in the pool. Reading a segment starts
those that follow it among the ranges announced, so interleaved readers (the columns of a
Parquet row group) each get their own read-ahead. Segments grow with the run of bytes before them.
What is fetched ahead stays within READ_AHEAD and a tenth of the bytes consumed. So a consumer
that stops has fetched at most 1.1 x what it took, its own read-ahead included, plus READ_AHEAD.
"""

import bisect
import functools
import io
import os
import threading
from collections.abc import Iterable
from typing import Any

from tokenmill.storage import pool
from tokenmill.storage.locations import File
from tokenmill.storage.remote.download import fetch
from tokenmill.storage.remote.retry import mark_reached
from tokenmill.storage.remote.server import Expected

READ_AHEAD = 8 << 20

_SMALLEST, _LARGEST = 1 << 16, 8 << 20
_SEGMENTS_AHEAD = 4
_HELD_BYTES, _HELD_SEGMENTS = 80 << 20, 64


class _Segment:
    """A byte range of the file, whose download starts when it is made."""

    def __init__(self, file: Expected, start: int, stop: int, before: int) -> None:
        self.start, self.stop = start, stop
        self.before = before  # bytes in the unbroken chain of segments that led up to this one
        self.served = 0
        self.unforeseen = 0  # bytes in a row, up to its end, that nobody had announced
        self.following: _Segment | None = None
        self.cancel = threading.Event()
        call = functools.partial(fetch, file, start, stop, self.cancel)
        self.download: pool.Call[bytes] | None = pool.submit(call)  # until it is dropped

    def __len__(self) -> int:
        return self.stop - self.start


class RemoteFile(io.BufferedIOBase):
    def __init__(self, file: File, start: int, stop: int | None) -> None:
        self._held: list[_Segment] = []  # least recently used first
        self._file, self._size = Expected(file.url, file.size, file.version), file.size
        self._position, self._process = start, os.getpid()
        self._requested = self._consumed = 0
        self.expect([(start, file.size if stop is None else stop)])
        mark_reached(file.url)

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Fetch ahead within these ranges only. A small gap is cheaper than another request."""
        self._announced: list[tuple[int, int]] = []  # sorted, and not yet requested
        for start, stop in sorted((start, min(stop, self._size)) for start, stop in ranges):
            if self._announced and 10 * (start - self._announced[-1][1]) <= stop - start:
                start, last = self._announced.pop()
                stop = max(stop, last)
            if start < stop:
                self._announced.append((start, stop))
        for segment in self._held:
            self._cross_off(segment.start, segment.stop)

    def _next_announced(self, position: int) -> int:
        return bisect.bisect_right(self._announced, position, key=lambda range_: range_[1])

    def _cross_off(self, start: int, stop: int) -> None:
        """Remove a range that has been requested from those still to be fetched ahead."""
        first = last = self._next_announced(start)
        while last < len(self._announced) and self._announced[last][0] < stop:
            last += 1
        if first < last:
            ends = (self._announced[first][0], start), (stop, self._announced[last - 1][1])
            self._announced[first:last] = [(a, b) for a, b in ends if a < b]

    def _begin(self, start: int, stop: int, after: _Segment | None) -> _Segment:
        segment = _Segment(self._file, start, stop, after.before + len(after) if after else 0)
        if after:
            after.following = segment
        self._cross_off(start, stop)
        self._requested += len(segment)
        self._held.append(segment)
        return segment

    def _drop(self, segment: _Segment) -> None:
        self._held.remove(segment)
        segment.cancel.set()
        segment.download = segment.following = None

    def _read_ahead(self, segment: _Segment) -> None:
        size = min(_LARGEST, max(_SMALLEST, segment.before + len(segment)))
        for _ in range(_SEGMENTS_AHEAD if segment.before else 1):
            if not segment.following:
                if (index := self._next_announced(segment.stop)) == len(self._announced):
                    return
                start, stop = self._announced[index]
                start = max(start, segment.stop)
                room = READ_AHEAD + self._consumed * 11 // 10 - self._requested
                if room < min(stop - start, size * 2 // 3):
                    return
                if sum(len(s) for s in self._held if not s.served) >= _HELD_BYTES // 2:
                    return
                self._begin(start, min(stop, start + min(size, room)), segment)
            assert segment.following
            segment = segment.following

    def _locate(self, count: int) -> _Segment:
        """Find or start the segment at the position, and drop segments that are done with."""
        position = self._position
        if self._process != os.getpid():  # the threads did not survive the fork
            self._process, self._held = os.getpid(), []
        segment = next((s for s in reversed(self._held) if s.start <= position < s.stop), None)
        if segment is None:
            after = next((s for s in self._held if s.stop == position), None)
            unforeseen = after.unforeseen if after else 0
            # Where reading goes on unannounced, requests grow, but stay a small share of it.
            stop = position + min(_LARGEST, max(count, _SMALLEST, unforeseen // 6))
            later = [s.start for s in self._held if s.start > position]
            segment = self._begin(position, min(stop, self._size, *later), after)
            segment.unforeseen = unforeseen + len(segment)
        self._held.remove(segment)
        self._held.append(segment)
        # A few finished segments stay, for a step back and for the next segment to grow from.
        for finished in [s for s in self._held[:-1] if s.served >= len(s)][:-2]:
            self._drop(finished)
        while len(self._held) > _HELD_SEGMENTS or sum(map(len, self._held)) > _HELD_BYTES:
            self._drop(self._held[0])
        return segment

    def _view(self, count: int, consume: bool = True) -> memoryview:
        """Return up to `count` bytes at the position, all from one segment."""
        if self.closed:
            raise ValueError("read of a closed file")
        if not count or self._position >= self._size:
            return memoryview(b"")
        segment = self._locate(count)
        first = self._position - segment.start
        count = min(count, len(segment) - first)
        self._consumed += count * consume
        if segment.served or count >= _SMALLEST // 8:  # a peek at a header starts nothing
            self._read_ahead(segment)
        assert segment.download
        try:
            data = segment.download.result()
        except Exception:
            self._drop(segment)  # so that another read tries again
            raise
        if consume:
            segment.served += count
            self._position += count
        return memoryview(data)[first : first + count]

    def read(self, size: int | None = -1) -> bytes:
        left = self._size if size is None or size < 0 else size
        views = []
        while view := self._view(left):
            views.append(view)
            left -= len(view)
        return b"".join(views)

    def read1(self, size: int = -1) -> bytes:
        return bytes(self._view(_SMALLEST if size < 0 else size))

    def peek(self, size: int = 0) -> bytes:
        return bytes(self._view(max(size, 4096), consume=False))

    def readinto(self, buffer: Any) -> int:
        out, filled = memoryview(buffer).cast("B"), 0
        while view := self._view(len(out) - filled):
            out[filled : filled + len(view)] = view
            filled += len(view)
        return filled

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise ValueError("seek before the start of the file")
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        for segment in list(self._held):
            self._drop(segment)
        super().close()
