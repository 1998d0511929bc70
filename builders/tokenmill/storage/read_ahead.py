"""How far to fetch ahead of a reader. That changes how soon bytes arrive, and never which ones.

For a reader that goes straight on (`ReadAhead`), the distance starts at 4 MiB and grows with what
has been read, up to 32 MiB, so one that stops early has wasted little. All readers together get a
quarter of a disk cache at most, so that what is fetched ahead never pushes out what is being read.
Data that is decoded in blocks is always asked for a block ahead.

For a reader that jumps about (`ScatteredReads`), it depends on how long its reads are seen to wait.
"""

import enum
import sys
from collections.abc import Callable
from functools import partial
from time import perf_counter, thread_time
from typing import TYPE_CHECKING, Any, Protocol

from tokenmill.storage import pool

if sys.platform == "linux":
    import resource

if TYPE_CHECKING:
    import numpy as np

_NEAREST, _FARTHEST = 4 << 20, 32 << 20
_SHARE_OF_CACHE = 4

_READS_AHEAD, _MOST_BATCHES_AHEAD = 256, 8
_SHORTEST_TERM, _LONGEST_TERM = 128, 1 << 14  # reads
_DISK_SECONDS, _FAR_SECONDS = 100e-6, 400e-6  # a read from an SSD, and one that is worth a thread


class _StorageFacts(Protocol):
    """The part of a `TokenInfo` that says how tokens are stored."""

    @property
    def dtype(self) -> "np.dtype[Any]": ...

    @property
    def block_tokens(self) -> int | None: ...

    @property
    def cache_limit(self) -> int | None: ...


class _Prefetchable(Protocol):
    @property
    def info(self) -> _StorageFacts: ...

    def __len__(self) -> int: ...

    def prefetch(self, start: int, stop: int) -> None: ...


def bytes_ahead(
    consumed: int, cache_limit: int | None = None, readers: int = 1, *, guessed: bool = False
) -> int:
    """Return how many bytes to fetch ahead of a reader that has `consumed` so many in a row.

    `readers` share one cache. If it is only `guessed` that the reader will go on, the distance is
    a quarter of the way that it has come.
    """
    distance = min(consumed // 4 if guessed else max(consumed, _NEAREST), _FARTHEST)
    return min(distance, cache_limit // (_SHARE_OF_CACHE * readers)) if cache_limit else distance


def tokens_ahead(info: _StorageFacts, consumed: int = 0, readers: int = 1) -> int:
    """Return the distance of `bytes_ahead` in tokens, and at least one decoded block."""
    width = info.dtype.itemsize
    distance = bytes_ahead(consumed * width, info.cache_limit, readers) // width
    return max(distance, info.block_tokens or 1)


class ReadAhead:
    """Keeps hints going ahead of one reader of `tokens`, which will not read past `stop`."""

    def __init__(self, tokens: _Prefetchable, stop: int | None = None, readers: int = 1) -> None:
        self._tokens, self._readers = tokens, readers
        self._stop = len(tokens) if stop is None else min(stop, len(tokens))
        self._first = self._hinted = 0
        self._quiet = range(0)  # positions at which no new hint is due

    def reached(self, position: int) -> None:
        """Note that the reader goes on from the token `position`, and send a hint if one is due.

        After a step back, or a long jump, the distance starts small again.
        """
        if position in self._quiet:
            return
        info = self._tokens.info
        farthest = self._hinted + _FARTHEST // info.dtype.itemsize
        if not (self._quiet and self._quiet.start <= position <= farthest):
            self._first = self._hinted = position
        distance = tokens_ahead(info, position - self._first, self._readers)
        start, stop = max(position, self._hinted), min(position + distance, self._stop)
        self._quiet = range(position, position + distance // 4 + 1)
        if start < stop:
            self._hinted = stop
            self._tokens.prefetch(start, stop)


class _ReadMode(enum.IntEnum):
    PLAIN = 0  # one read after another: the page cache holds the data
    HINTS = 1  # the system is told of reads early, and the disk works on many at once
    THREADS = 2  # hints do nothing here, as on some network file systems


class ScatteredReads:
    """Makes many small reads of local files in the cheapest way that does not wait for each.

    Hints and threads would slow down reads from the page cache, so they are used only after two
    reads in a row were seen to wait. Now and then the next cheaper way is tried again, on
    portions of 1, 1, 2, 4... reads, so that a failed try costs little. Threads may share this: it
    decides only how bytes are read, so a lost update does no harm.
    """

    def __init__(self) -> None:
        self._way = self._last_need = _ReadMode.PLAIN
        self._is_on_trial = True
        self._reads_left = self._term = _SHORTEST_TERM  # until a cheaper way is tried

    def batches_ahead(self, reads: int) -> int:
        """Return how many batches of so many `reads` to start before waiting for the first."""
        return min(-(-_READS_AHEAD // reads), _MOST_BATCHES_AHEAD) if self._way else 0

    def start(
        self, count: int, read: Callable[[int, int], None], hint: Callable[[], None] | None = None
    ) -> Callable[[], None]:
        """Begin `count` reads, and return a function that waits for them.

        `read(first, stop)` makes some of them, and `hint()` tells the system of all.
        """
        if self._way:
            if self._reads_left <= 0:
                self._way, self._is_on_trial = _ReadMode(max(self._way - 1, 0)), True
                self._reads_left = self._term
            self._reads_left -= count
        if self._way is _ReadMode.THREADS:
            return pool.submit(partial(_on_threads, read, 0, count)).result
        if self._way is _ReadMode.HINTS and hint:
            hint()
        is_on_trial, self._is_on_trial = self._is_on_trial, False
        return partial(self._finish, count, is_on_trial, read, hint, self._way)

    def _finish(
        self,
        count: int,
        is_on_trial: bool,
        read: Callable[[int, int], None],
        hint: Callable[[], None] | None,
        way: _ReadMode,
    ) -> None:
        first = 0
        while first < count:
            if self._way is _ReadMode.THREADS:
                _on_threads(read, first, count)
                return
            if self._way > way:
                way = _ReadMode.HINTS
                if hint:
                    hint()
            in_portions = is_on_trial or self._last_need > self._way
            stop = min(max(2 * first, 1), count) if in_portions else count
            self._note(_read_and_judge(read, first, stop, way))
            first = stop

    def _note(self, need: _ReadMode) -> None:
        # One slow read may only mean that a file was opened.
        twice, self._last_need = min(need, self._last_need), need
        if twice > self._way:
            self._way = twice
            self._reads_left = self._term = min(2 * self._term, _LONGEST_TERM)


def _read_and_judge(
    read: Callable[[int, int], None], first: int, stop: int, way: _ReadMode
) -> _ReadMode:
    """Make reads that were begun in `way`, and tell from their time off the core what they need."""
    preemptions, began, worked = _net_preemptions(), perf_counter(), thread_time()
    read(first, stop)
    worked = thread_time() - worked
    waited = perf_counter() - began - worked
    if waited < _DISK_SECONDS / 3 + worked / 4 or _net_preemptions() > preemptions:
        return _ReadMode.PLAIN
    is_far = waited > _FAR_SECONDS + (stop - first) * (_DISK_SECONDS if way else _FAR_SECONDS)
    return _ReadMode.THREADS if is_far else _ReadMode.HINTS


def _net_preemptions() -> int:
    """Count how much more often this thread was preempted than it gave up its core to wait."""
    if sys.platform != "linux":
        return 0
    usage = resource.getrusage(resource.RUSAGE_THREAD)
    return usage.ru_nivcsw - usage.ru_nvcsw


def _on_threads(read: Callable[[int, int], None], first: int, stop: int) -> None:
    pool.each(lambda number: read(number, number + 1), range(first, stop), pool.THREADS)
