"""Where tasks run on one machine: threads of this process, or worker processes."""

import contextlib
from collections.abc import Iterator
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

from tokenmill.building.build import Build
from tokenmill.building.results import Outcome
from tokenmill.building.task import Task
from tokenmill.building.worker import Watch, Worker
from tokenmill.counts import cores
from tokenmill.parallel.processes import worker_processes

_CORES_A_PROCESS = 4  # that one reader keeps busy in the tokenizer's own threads
_CHAT_BYTES_A_PROCESS = 32 << 20  # less is done sooner than a process can start


class Executor(Protocol):
    @property
    def slots(self) -> int:
        """How many tasks are worth having in flight."""

    def submit(self, task: Task, watch: Watch) -> Future[Outcome]:
        """`watch` is called only where the task runs in this process."""


def _processes(build: Build) -> int:
    if any(feed.in_memory for feed in build.feeds):
        return 1
    usual = 1 if build.verbatim else cores() // _CORES_A_PROCESS  # copying waits on the disk
    if any(feed.is_chat for feed in build.feeds):  # a template holds the GIL
        usual = min(cores(), sum(feed.size for feed in build.feeds) // _CHAT_BYTES_A_PROCESS)
    units = sum(len(feed.units) for feed in build.feeds)
    return max(min(build.spec.workers or usual, units), 1)


class _Stopped(Exception):
    pass


class _Threads:
    slots = 3  # one unit is flushed while the next is read and a third prefetches

    def __init__(self, build: Build) -> None:
        self.pool = ThreadPoolExecutor(self.slots, "tokenmill-unit")
        self.stopped = False
        self._worker = Worker(build)

    def submit(self, task: Task, watch: Watch) -> Future[Outcome]:
        def watch_or_stop(position: int, tokens: int) -> None:
            if self.stopped:
                raise _Stopped
            watch(position, tokens)

        return self.pool.submit(self._worker.run, task, watch_or_stop)


_worker: Worker | None = None


def run_here(build: Build, task: Task, processes: int) -> Outcome:
    """Run a task on one core of a long-lived process, which keeps its tokenizer for the next."""
    global _worker
    if _worker is None or (_worker.build.folder, _worker.build.key) != (build.folder, build.key):
        _worker = Worker(build, processes, threads=1)
    return _worker.run(task)


def _start(build: Build, processes: int) -> None:
    global _worker
    _worker = Worker(build, processes, threads=-(-cores() // processes))


def _run(task: Task) -> Outcome:
    assert _worker is not None
    return _worker.run(task)


class _Processes:
    def __init__(self, pool: futures.Executor, workers: int) -> None:
        self._pool, self.slots = pool, workers + 1

    def submit(self, task: Task, watch: Watch) -> Future[Outcome]:
        return self._pool.submit(_run, task)


@contextlib.contextmanager
def local_executor(build: Build) -> Iterator[Executor]:
    """Nothing is still running once this is left."""
    if (workers := _processes(build)) == 1:
        threads = _Threads(build)
        try:
            yield threads
        finally:
            threads.stopped = True
            threads.pool.shutdown(cancel_futures=True)
        return
    with worker_processes(workers, _start, (build.for_workers(), workers)) as pool:
        yield _Processes(pool, workers)
