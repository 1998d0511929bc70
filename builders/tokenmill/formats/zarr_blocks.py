"""The decoded row blocks of all zarr arrays in this process, within one memory budget.

A block is a row-major array that threads fill one chunk at a time, so a reader waits only for the
columns it needs, and those go ahead of any that were merely hinted. The budget holds two
LongCrawl64 blocks: the one in use and the next. To make room, blocks that were read and left, or
long untouched, go first. A hint displaces nothing else: it waits until its reader moves on. A new
block takes over the memory of one that it displaces: fresh pages cost as much as decoding does.
"""

import contextlib
import itertools
import os
import queue
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Protocol

from tokenmill.counts import cores
from tokenmill.formats.protocol import Ids

BUDGET = 1 << 29
_OVERHEAD = 2048  # charged for each chunk, so that tiny ones cannot pile up without bound
_PATIENCE = 4  # moves of any reader after which a block that nobody touched is given up
_CONNECTIONS = 8

Key = tuple[int, int]  # the array, and the number of the block


class Array(Protocol):
    key: int
    remote: bool
    columns: int  # of chunks

    def allocate(self, number: int) -> Ids: ...

    def fill(self, number: int, block: Ids, column: int) -> None: ...


class _Job:
    """It may be queued twice, as a hint and then as a need, and runs once."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work = [work]
        self.done: Future[None] = Future()

    def run(self) -> None:
        try:
            work = self._work.pop()
        except IndexError:
            return
        try:
            work()
        except BaseException as error:
            self.done.set_exception(error)
        else:
            self.done.set_result(None)

    def withdraw(self) -> bool:
        """False if it is too late: a thread is at it."""
        try:
            self._work.pop()
        except IndexError:
            return self.done.done()
        return True


class _Workers:
    """Unlike the standard pool, it has priorities, and hints do not delay the process's exit."""

    def __init__(self, threads: int) -> None:
        self._queue: queue.PriorityQueue[tuple[bool, int, _Job]] = queue.PriorityQueue()
        self._order = itertools.count()
        self._threads = threads

    def submit(self, job: _Job, hint: bool) -> None:
        number = next(self._order)
        self._queue.put((hint, number, job))
        if number < self._threads:
            threading.Thread(target=self._work, name="tokenmill-zarr", daemon=True).start()

    def _work(self) -> None:
        while True:
            self._queue.get()[2].run()


class _Block:
    def __init__(self, ids: Ids, columns: int) -> None:
        self.ids = ids
        self.cost = ids.nbytes + _OVERHEAD * columns
        self.jobs: dict[int, _Job] = {}
        self.missing = set(range(columns))
        self.was_read = False
        self.touched = 0
        self.readers = 0


class Blocks:
    def __init__(self, budget: int = BUDGET) -> None:
        self.budget = budget
        self._lock = threading.Lock()
        self._blocks: OrderedDict[Key, _Block] = OrderedDict()
        self._current: dict[int, int] = {}
        self._deferred: dict[int, tuple[int, Iterable[int]]] = {}
        self._held = self._moves = 0
        self._local, self._remote = _Workers(min(cores(), _CONNECTIONS)), _Workers(_CONNECTIONS)

    @contextlib.contextmanager
    def reading(
        self, array: Array, number: int, columns: Callable[[], Iterable[int]]
    ) -> Iterator[Ids]:
        """Lend a block in which these chunk columns are decoded. Copy from it before leaving.

        After a failure, it tries afresh.
        """
        with self._lock:
            moved = self._current.get(array.key) != number
            self._current[array.key] = number
            self._moves += moved
            block = self._admit(array, number, hint=False)
            assert block is not None
            block.was_read = True
            jobs = self._start(array, number, columns(), hint=False) if block.missing else {}
            if moved and array.key in self._deferred:
                self._hint(array, *self._deferred.pop(array.key))
            block.readers += 1
        try:
            for column, job in jobs.items():
                if job.done.exception():
                    with self._lock:
                        if block.jobs.get(column) is job:
                            del block.jobs[column]
                job.done.result()
                block.missing.discard(column)
            yield block.ids
        finally:
            with self._lock:
                block.readers -= 1

    def hint(self, array: Array, number: int, columns: Iterable[int]) -> bool:
        """Start on these chunk columns. False if there is no room yet."""
        with self._lock:
            if array.key in self._deferred:  # it is needed sooner, so it must not be overtaken
                self._hint(array, *self._deferred.pop(array.key))
            return self._hint(array, number, columns)

    @contextlib.contextmanager
    def one_pass(self) -> Iterator[None]:
        """Free the blocks that are decoded inside, since nothing will come back to them."""
        with self._lock:
            before = set(self._blocks)
        try:
            yield
        finally:
            with self._lock:
                for key in self._blocks.keys() - before:
                    self._drop(key)

    def _hint(self, array: Array, number: int, columns: Iterable[int]) -> bool:
        if (block := self._admit(array, number, hint=True)) is None:
            self._deferred[array.key] = number, columns
            return False
        block.was_read &= self._current.get(array.key) == number
        self._start(array, number, columns, hint=True)
        return True

    def _start(
        self, array: Array, number: int, columns: Iterable[int], hint: bool
    ) -> dict[int, _Job]:
        block, jobs = self._blocks[array.key, number], {}
        for column in filter(block.missing.__contains__, columns):
            job, new = block.jobs.get(column), False
            if job is None:
                job = block.jobs[column] = _Job(partial(array.fill, number, block.ids, column))
                new = True
            if new or not (hint or job.done.done()):
                (self._remote if array.remote else self._local).submit(job, hint)
            jobs[column] = job
        return jobs

    def _admit(self, array: Array, number: int, hint: bool) -> _Block | None:
        key = array.key, number
        if (block := self._blocks.get(key)) is None:
            block = _Block(array.allocate(number), array.columns)  # no page is touched yet
            room = self.budget + self.budget // 256  # the overhead must not cost the second block
            victims, excess = [], self._held + block.cost - room
            for victim in self._dispensable(hint) if excess > 0 else ():
                victims.append(victim)
                if (excess := excess - self._blocks[victim].cost) <= 0:
                    break
            if hint and excess > 0:
                return None
            for spare in map(self._drop, victims):
                if spare is not None and _alike(spare, block.ids):
                    block.ids = spare
            self._blocks[key] = block
            self._held += block.cost
        self._blocks.move_to_end(key)
        block.touched = self._moves
        return block

    def _dispensable(self, hint: bool) -> Iterator[Key]:
        """Oldest first: those that were left or forgotten, then hinted ones, then those in use."""
        hinted: list[Key] = []
        in_use: list[Key] = []
        for key, block in self._blocks.items():
            current = self._current.get(key[0]) == key[1]
            if (block.was_read and not current) or self._moves - block.touched > _PATIENCE:
                yield key
            else:
                (in_use if current else hinted).append(key)
        if not hint:
            yield from hinted + in_use

    def _drop(self, key: Key) -> Ids | None:
        """Its memory, unless a thread is still reading or filling it."""
        block = self._blocks.pop(key)
        self._held -= block.cost
        if block.readers:
            return None
        running = [job for job in block.jobs.values() if not job.withdraw()]
        return None if running else block.ids


def _alike(a: Ids, b: Ids) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype)


_shared = Blocks()


def shared() -> Blocks:
    return _shared


def _start_afresh() -> None:
    """A child has its parent's locks and half-filled blocks, but none of its threads."""
    global _shared
    _shared = Blocks(_shared.budget)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
