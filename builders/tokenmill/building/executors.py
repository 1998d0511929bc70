"""Run a build's tasks in a pool: threads of this process, worker processes, or Ray."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Protocol

from tokenmill.building.build import Build
from tokenmill.building.results import Outcome
from tokenmill.building.task import Task
from tokenmill.building.worker import Watch, Worker
from tokenmill.counts import cores
from tokenmill.memory import tune_for_tokenising
from tokenmill.parallel.cluster import ray_pool
from tokenmill.parallel.pools import Pool, process_pool, thread_pool

_CORES_A_PROCESS = 4  # one reader keeps this many busy, in the tokenizer's own threads
_CHAT_BYTES_A_PROCESS = 32 << 20  # less is done sooner than a process can start


class Executor(Protocol):
    @property
    def slots(self) -> int:
        """The number of tasks that are worth having in flight."""

    def submit(self, task: Task, watch: Watch) -> Future[Outcome]:
        """Start a task. `watch` hears of its progress only if it runs in this process."""


def _processes(build: Build) -> int:
    """Choose the number of worker processes. 1 means threads of this process."""
    if any(feed.in_memory for feed in build.feeds):
        return 1
    usual = 1 if build.verbatim else cores() // _CORES_A_PROCESS  # copying waits on the disk
    if any(feed.is_chat for feed in build.feeds):  # a template holds the GIL
        usual = min(cores(), sum(feed.size for feed in build.feeds) // _CHAT_BYTES_A_PROCESS)
    units = sum(len(feed.units) for feed in build.feeds)
    return max(min(build.spec.workers or usual, units), 1)


class _Stopped(Exception):
    """Ends a task on a thread, which cannot be killed, once the build has stopped."""


class _ThreadExecutor:
    slots = 3  # one unit is flushed while the next is read and a third prefetches

    def __init__(self, pool: Pool) -> None:
        self._pool, self.stopped = pool, False

    def submit(self, task: Task, watch: Watch) -> Future[Outcome]:
        def watch_or_stop(position: int, tokens: int) -> None:
            if self.stopped:
                raise _Stopped
            watch(position, tokens)

        return self._pool.submit(Worker.run, task, watch_or_stop)


_worker: Worker | None = None


def _identity(build: Build) -> tuple[str, str, str | None]:
    return build.folder, build.key, build.held_out.identity


def _run_in_process(build: Build, task: Task, processes: int, threads: int) -> Outcome:
    """Run a task in a long-lived process, which keeps its tokenizer for the next task."""
    global _worker
    if _worker is None or _identity(_worker.build) != _identity(build):
        tune_for_tokenising()
        _worker = Worker(build, processes, threads=threads)
    return _worker.run(task)


@dataclass(frozen=True)
class _ProcessExecutor:
    """Tasks in other processes, on this machine or on Ray."""

    pool: Pool
    processes: int
    threads: int  # that each process's tokenizer may use

    @property
    def slots(self) -> int:
        return self.pool.slots

    def submit(self, task: Task, watch: Watch) -> Future[Outcome]:
        return self.pool.submit(_run_in_process, task, self.processes, self.threads)


@contextlib.contextmanager
def executor_for(build: Build) -> Iterator[Executor]:
    """Yield the executor that the build asks for. No task is still running after the block."""
    pool: Pool
    if build.spec.ray:
        with ray_pool(build.for_workers(), build.spec.workers) as pool:
            yield _ProcessExecutor(pool, pool.slots, threads=1)
    elif (count := _processes(build)) > 1:
        with process_pool(build.for_workers(), count) as pool:
            yield _ProcessExecutor(pool, count, threads=-(-cores() // count))
    else:
        with thread_pool(Worker(build), _ThreadExecutor.slots) as pool:
            threads = _ThreadExecutor(pool)
            try:
                yield threads
            finally:
                threads.stopped = True
