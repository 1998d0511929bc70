"""Pools that call functions on this machine: on threads, or in worker processes.

Every pool, Ray's too, has one `shared` value, which it sends to each worker once and passes as the
first argument of every call.
"""

import contextlib
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from tokenmill.parallel.processes import worker_processes

T = TypeVar("T")


class Pool(Protocol):
    @property
    def slots(self) -> int:
        """The number of calls that are worth having in flight."""

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """Start `function(shared, *arguments)`."""


@dataclass(frozen=True)
class _ThreadPool:
    executor: Executor
    shared: object
    slots: int

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        return self.executor.submit(function, self.shared, *arguments)


@contextlib.contextmanager
def thread_pool(shared: object, count: int) -> Iterator[Pool]:
    """Yield a pool of threads. Leaving the block waits for the calls that have started."""
    executor = ThreadPoolExecutor(count, "tokenmill-unit")
    try:
        yield _ThreadPool(executor, shared, count)
    finally:
        executor.shutdown(cancel_futures=True)


_shared: object = None  # set in each worker process


def _receive(shared: object) -> None:
    global _shared
    _shared = shared


def _call(function: Callable[..., T], *arguments: Any) -> T:
    return function(_shared, *arguments)


@dataclass(frozen=True)
class _ProcessPool:
    executor: Executor
    slots: int

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        return self.executor.submit(_call, function, *arguments)


@contextlib.contextmanager
def process_pool(shared: object, count: int) -> Iterator[Pool]:
    """Yield a pool of processes. Leaving the block kills the calls that are still running."""
    with worker_processes(count, _receive, (shared,)) as executor:
        yield _ProcessPool(executor, count + 1)  # one call waits, so that no worker does
