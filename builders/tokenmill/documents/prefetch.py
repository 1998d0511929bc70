"""Run readers in threads, ahead of the caller, who gets their batches in order.

Decompressing and parsing release the GIL, so they overlap each other and the caller. A thread ends
when its reader is as far ahead as it may be, and another takes over when there is room again. So
none waits, and none outlives an abandoned reader for long.
"""

import collections
import itertools
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Generic, TypeVar

T = TypeVar("T")

_HUGE_BYTES = 64 << 20

_here = threading.local()  # `waiting`: the prefetchers that wait on this thread's work


def read_ahead(
    batches: Generator[T, None, None], size: Callable[[T], int]
) -> Generator[T, None, None]:
    """Give the same batches, reading the next while the caller uses one, unless it is huge."""
    return read_in_threads([batches], lambda b: bool(size(b)) + (size(b) > _HUGE_BYTES), room=2)


def read_in_threads(
    readers: Iterable[Generator[T, None, None]],
    size: Callable[[T], int],
    room: int,
    threads: int = 1,
) -> Generator[T, None, None]:
    """Give the readers' batches end to end, with `threads` readers running at once.

    A reader pauses when the sizes of its waiting batches, and of the one that the caller has, add
    up to `room`. An error surfaces only when the batch that it replaces is asked for.
    """
    coming = iter(readers)
    running: collections.deque[_Prefetcher[T]] = collections.deque()
    try:
        while True:
            for reader in itertools.islice(coming, threads - len(running)):
                running.append(_Prefetcher(reader, size, room))
                running[-1].resume()
            if not running:
                return
            yield from running[0]
            running.popleft().close()
    finally:
        for prefetcher in running:
            prefetcher.close()


class _Prefetcher(Generic[T]):
    """Runs one reader in a thread, for as long as there is room for its batches."""

    def __init__(
        self, reader: Generator[T, None, None], size: Callable[[T], int], room: int
    ) -> None:
        self._reader, self._size, self._room = reader, size, room
        self._ready: collections.deque[tuple[T, int]] = collections.deque()
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._busy = self._ended = False
        self._error: BaseException | None = None
        self._process = os.getpid()
        self._waiting: tuple[int, ...] = (*getattr(_here, "waiting", ()), id(self))

    def __iter__(self) -> Iterator[T]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._ready or not self._busy)
            if not self._ready:
                break
            size = self._ready[0][1]
            yield self._ready.popleft()[0]
            if os.getpid() != self._process:
                raise RuntimeError(
                    "A reader cannot go on in a forked process. Iterate afresh there."
                )
            self.resume(size)
        if self._error:
            raise self._error

    def resume(self, freed: int = 0) -> None:
        """Give back `freed` room, and start a thread if the reader had paused for want of it."""
        with self._changed:
            self._room += freed
            if self._busy or self._ended or self._room <= 0:
                return
            self._busy = True
        thread = threading.Thread(target=self._fill, name="tokenmill-read")
        thread.start()
        self._thread = thread

    def close(self) -> None:
        self._ended = True
        # Garbage collection may close a reader in a thread that `join` would wait for.
        if os.getpid() != self._process or id(self) in getattr(_here, "waiting", ()):
            return
        if self._thread:
            self._thread.join()
        if not self._reader.gi_running:  # type: ignore[attr-defined]
            self._reader.close()

    def _fill(self) -> None:
        _here.waiting = self._waiting
        more = True
        while more:
            found = []
            try:
                found = [(batch, self._size(batch)) for batch in itertools.islice(self._reader, 1)]
            except BaseException as error:
                self._error = error
            with self._changed:
                self._ready += found
                self._room -= sum(size for _, size in found)
                self._ended |= not found
                more = self._busy = self._room > 0 and not self._ended
                self._changed.notify()
