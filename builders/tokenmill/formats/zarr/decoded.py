"""The decoded row blocks of all zarr arrays in this process, within one memory budget.

A block is a row-major array that the pool fills one chunk at a time, so a reader waits only for the
columns it needs. The budget holds two blocks of 2,048 rows of 65,536 uint16: the one in use and the
next. To make room, blocks that were read and left, or long untouched, go first. A hint displaces
nothing else: it waits until its reader moves on. A new block takes over the memory of one that it
displaces, because fresh pages cost as much as decoding does.
"""

import contextlib
import os
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Protocol

from tokenmill.counts import cores
from tokenmill.formats.protocol import Ids
from tokenmill.storage import pool

BUDGET = 1 << 29
_OVERHEAD = 2048  # charged for each chunk, so that tiny ones cannot pile up without bound
_PATIENCE = 4  # moves of any reader after which a block that nobody touched is given up
_CONNECTIONS = 8

Key = tuple[int, int]  # the array, and the number of the block


class ChunkedArray(Protocol):
    """What the cache needs of an array."""

    key: int
    remote: bool
    grid_columns: int  # of chunks

    def allocate(self, number: int) -> Ids: ...

    def fill(self, number: int, block: Ids, column: int) -> None: ...


class _DecodeQueue:
    """Hands the pool a few decodes at a time, since each holds its chunk twice over."""

    def __init__(self, threads: int) -> None:
        self._tasks: deque[pool.Call[None]] = deque()
        self._lock, self._idle = threading.Lock(), threads

    def add(self, tasks: list[pool.Call[None]], first: bool = False) -> None:
        with self._lock:
            if first:
                self._tasks.extendleft(reversed(tasks))
            else:
                self._tasks.extend(tasks)
            for _ in range(min(self._idle, len(tasks))):
                self._idle -= 1
                pool.submit(self._work)

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._tasks:
                    self._idle += 1
                    return
                task = self._tasks.popleft()
            with contextlib.suppress(Exception):  # the read that needs the chunk will report it
                task.result()


class _DecodedRows:
    def __init__(self, ids: Ids, columns: int) -> None:
        self.ids = ids
        self.cost = ids.nbytes + _OVERHEAD * columns
        self.tasks: dict[int, pool.Call[None]] = {}
        self.missing = set(range(columns))
        self.was_read = False
        self.touched = 0
        self.readers = 0


class Blocks:
    def __init__(self, budget: int = BUDGET) -> None:
        self.budget = budget
        self._lock = threading.Lock()
        self._blocks: OrderedDict[Key, _DecodedRows] = OrderedDict()
        self._current: dict[int, int] = {}
        self._deferred: dict[int, tuple[int, Iterable[int]]] = {}
        self._held = self._moves = 0
        self._local: _DecodeQueue | None = None  # made on first use: `cores` has a slow import
        self._remote = _DecodeQueue(_CONNECTIONS)

    @contextlib.contextmanager
    def reading(
        self, array: ChunkedArray, number: int, columns: Callable[[], Iterable[int]]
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
            tasks = self._start(array, number, columns(), hint=False) if block.missing else {}
            if moved and array.key in self._deferred:
                self._hint(array, *self._deferred.pop(array.key))
            block.readers += 1
        try:
            for column, task in tasks.items():
                try:
                    task.result()
                except Exception:
                    with self._lock:
                        if block.tasks.get(column) is task:
                            del block.tasks[column]
                    raise
                block.missing.discard(column)
            yield block.ids
        finally:
            with self._lock:
                block.readers -= 1

    def hint(self, array: ChunkedArray, number: int, columns: Iterable[int]) -> bool:
        """Start decoding these chunk columns. Return False if there is no room yet."""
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

    def _hint(self, array: ChunkedArray, number: int, columns: Iterable[int]) -> bool:
        if (block := self._admit(array, number, hint=True)) is None:
            self._deferred[array.key] = number, columns
            return False
        block.was_read &= self._current.get(array.key) == number
        self._start(array, number, columns, hint=True)
        return True

    def _start(
        self, array: ChunkedArray, number: int, columns: Iterable[int], hint: bool
    ) -> dict[int, pool.Call[None]]:
        """Start decoding the missing `columns`, and return their tasks. Hints queue last."""
        block = self._blocks[array.key, number]
        wanted = [column for column in columns if column in block.missing]
        new = [column for column in wanted if column not in block.tasks]
        for column in new:
            block.tasks[column] = pool.Call(partial(array.fill, number, block.ids, column))
        tasks = {column: block.tasks[column] for column in (new if hint else wanted)}
        self._local = self._local or _DecodeQueue(min(cores(), _CONNECTIONS))
        queue = self._remote if array.remote else self._local
        queue.add([task for task in tasks.values() if not task.done()], first=not hint)
        return tasks

    def _admit(self, array: ChunkedArray, number: int, hint: bool) -> _DecodedRows | None:
        key = array.key, number
        if (block := self._blocks.get(key)) is None:
            block = _DecodedRows(
                array.allocate(number), array.grid_columns
            )  # no page is touched yet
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
        """Yield the blocks that may be dropped, in the order to drop them.

        Those that were left or forgotten go first, then hinted ones, then those in use. To make
        room for a `hint`, only the first kind may go.
        """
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
        """Drop a block. Return its memory for reuse, unless a thread still reads or fills it."""
        block = self._blocks.pop(key)
        self._held -= block.cost
        if block.readers:
            return None
        running = [task for task in block.tasks.values() if not task.cancel()]
        return None if running else block.ids


def _alike(a: Ids, b: Ids) -> bool:
    return (a.shape, a.dtype) == (b.shape, b.dtype)


_shared = Blocks()


def shared() -> Blocks:
    return _shared


def _start_afresh() -> None:
    """Empty the cache in a forked child, which has its parent's locks but not its threads."""
    global _shared
    _shared = Blocks(_shared.budget)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
