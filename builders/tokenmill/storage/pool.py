"""The process's one pool of threads, for reads and whatever else waits or releases the GIL.

Work is either needed (`submit`, `each`, `ahead`) or only likely to be (`hint`). Hints take a few of
the threads, so needed work never queues behind them. Whoever waits for a task that has not started
runs it, so tasks may wait for tasks without a deadlock. Threads start on demand, end when idle and
never delay an exit. A forked child starts with an empty pool, and runs again whatever it waits for.
"""

import collections
import contextvars
import functools
import itertools
import os
import sys
import threading
from collections.abc import Callable, Generator, Hashable, Iterable
from concurrent.futures import CancelledError
from typing import Any, Generic, TypeVar, cast

T = TypeVar("T")
U = TypeVar("U")

THREADS = 64
HINT_THREADS = 12

_MOST_HINTS = 4096
_IDLE_SECONDS = 0.5


class Call(Generic[T]):
    """A task of the pool: one call, made once, with the context variables of its maker."""

    # A generator that cancels its tasks may be closed after Python has emptied this module.
    _is_exiting = staticmethod(sys.is_finalizing)

    def __init__(self, call: Callable[[], T]) -> None:
        self._call: Callable[[], T] | None = call  # until it has ended
        self._context = contextvars.copy_context()
        self._value: T | None = None
        self._error: BaseException | None = None
        self._running, self._pool = threading.Lock(), _pool

    def done(self) -> bool:
        return self._call is None

    def result(self) -> T:
        """Wait for the call, or make it on this thread if it has not started."""
        if self._call is not None:
            with self._lock():
                self._run()
        if self._error is not None:
            raise self._error
        return cast(T, self._value)

    def cancel(self) -> bool:
        """Keep the call from ever starting. Return False if it is running now."""
        if self.done() or self._is_exiting():  # a waiter may hold the lock of a task that is done
            return True
        if not (lock := self._lock()).acquire(blocking=False):
            return False
        if self._call is not None:
            self._error, self._call = CancelledError(), None
        lock.release()
        return True

    def _lock(self) -> threading.Lock:
        if self._pool is not _pool:  # the thread that held the lock was lost in a fork
            self._running, self._pool = threading.Lock(), _pool
        return self._running

    def _run(self) -> None:
        if self._call is not None:
            try:
                self._value = self._context.copy().run(self._call)
            except Exception as error:
                self._error = error
            self._call = None

    def _run_unless_taken(self) -> None:
        if (lock := self._lock()).acquire(blocking=False):
            try:
                self._run()
            finally:
                lock.release()


class _Threads:
    def __init__(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._needed: collections.deque[Call[Any]] = collections.deque()
        self._hints: collections.OrderedDict[Hashable, Call[Any]] = collections.OrderedDict()
        self._threads = self._busy = self._busy_with_hints = 0

    def add_needed(self, task: Call[Any]) -> None:
        with self._changed:
            self._needed.append(task)
            self._wake()

    def add_hint(self, task: Call[T], key: Hashable, urgent: bool) -> Call[T]:
        with self._changed:
            if key not in self._hints or self._hints[key].done():
                if len(self._hints) >= _MOST_HINTS:
                    self._hints.popitem()
                self._hints[key] = task
            if urgent:
                self._hints.move_to_end(key, last=False)
            self._wake()
            return self._hints[key]

    def _startable(self) -> int:
        return len(self._needed) + min(len(self._hints), HINT_THREADS - self._busy_with_hints)

    def _wake(self) -> None:
        if self._threads < min(THREADS, self._busy + self._startable()):
            threading.Thread(target=self._work, name="tokenmill-pool", daemon=True).start()
            self._threads += 1
        elif self._startable():
            self._changed.notify()

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._changed.wait_for(self._startable, _IDLE_SECONDS):
                    self._threads -= 1
                    return
                is_hint = not self._needed
                task = self._hints.popitem(last=False)[1] if is_hint else self._needed.popleft()
                self._busy += 1
                self._busy_with_hints += is_hint
            try:
                task._run_unless_taken()
            finally:
                del task  # an idle thread must not keep its result alive
                with self._changed:
                    self._busy -= 1
                    self._busy_with_hints -= is_hint


_pool = _Threads()


def _start_afresh() -> None:
    global _pool
    _pool = _Threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


def submit(call: Callable[[], T]) -> Call[T]:
    """Start work whose result will be asked for."""
    _pool.add_needed(task := Call(call))
    return task


def hint(call: Callable[[], T], key: Hashable = None, *, urgent: bool = False) -> Call[T]:
    """Do work in the background if there is time. A failure shows only in `result`.

    If a hint with this `key` is waiting already, that one is returned. `urgent` goes first.
    """
    task = Call(call)
    return _pool.add_hint(task, task if key is None else key, urgent)


def each(
    function: Callable[[T], U],
    items: Iterable[T],
    threads: int = 32,
    cancel: threading.Event | None = None,
) -> list[U]:
    """Call `function` on every item, up to `threads` at once. This thread is one of them.

    After a failure no call starts, and those that are running are waited for. Then the failure of
    the earliest item is raised. If long calls watch `cancel`, a failure or an interrupt sets it,
    and those that then raise `CancelledError` do not count.
    """
    waiting = collections.deque(enumerate(items))
    if threads < 2 or len(waiting) < 2:
        return [function(item) for _, item in waiting]
    results: list[Any] = [None] * len(waiting)
    failures: dict[int, Exception] = {}

    def stop() -> None:
        waiting.clear()
        if cancel:
            cancel.set()

    def work() -> None:
        while True:
            try:
                number, item = waiting.popleft()
            except IndexError:
                return
            try:
                results[number] = function(item)
            except Exception as error:
                if not (failures and isinstance(error, CancelledError)):
                    failures[number] = error
                stop()

    try:
        helpers = [submit(work) for _ in range(min(threads, len(waiting)) - 1)]
        work()
        for helper in helpers:
            helper.result()
    except BaseException:
        stop()
        raise
    if failures:
        raise failures[min(failures)]
    return results


def ahead(function: Callable[[T], U], items: Iterable[T], depth: int) -> Generator[U, None, None]:
    """Yield `function` of each item in order, with up to `depth` further calls under way."""
    coming = (submit(functools.partial(function, item)) for item in items)
    started = collections.deque(itertools.islice(coming, max(depth, 1)))
    try:
        while started:
            result = started.popleft().result()
            started.extend(itertools.islice(coming, 1))
            yield result
    finally:
        for task in started:
            task.cancel()
