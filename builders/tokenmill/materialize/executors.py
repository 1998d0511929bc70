"""Where tasks run on one machine: threads of this process, or worker processes."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Protocol

from tokenmill.counts import cores
from tokenmill.errors import TokenmillError
from tokenmill.materialize.job import Job, Task
from tokenmill.materialize.worker import Outcome, Watch, Worker

CHECK_BYTES = 1_000_000  # what a whole build may encode twice
_CORES_A_PROCESS = 4  # that one reader keeps busy in the tokenizer's own threads


class Executor(Protocol):
    @property
    def slots(self) -> int:
        """How many tasks are worth having in flight."""

    def submit(self, task: Task, watch: Watch) -> Future[Outcome]:
        """`watch` is called only where the task runs in this process."""


def default_workers() -> int:
    return max(cores() // _CORES_A_PROCESS, 1)


def shared_among(job: Job, processes: int, threads: int) -> Job:
    return replace(job, threads=threads, check_bytes=min(job.check_bytes, CHECK_BYTES // processes))


class _Stopped(Exception):
    pass


class _Threads:
    slots = 3  # one unit is flushed while the next is read and a third prefetches

    def __init__(self, job: Job) -> None:
        self.pool = ThreadPoolExecutor(self.slots, "tokenmill-unit")
        self.stopped = False
        self._worker = Worker(job)

    def submit(self, task: Task, watch: Watch) -> Future[Outcome]:
        def watch_or_stop(position: int, tokens: int) -> None:
            if self.stopped:
                raise _Stopped
            watch(position, tokens)

        return self.pool.submit(self._worker.run, task, watch_or_stop)


_worker: Worker | None = None


def run_here(job: Job, task: Task) -> Outcome:
    """Run a task in a long-lived process, which keeps its tokenizer from one to the next."""
    global _worker
    if _worker is None or (_worker.job.folder, _worker.job.key) != (job.folder, job.key):
        _worker = Worker(job)
    return _worker.run(task)


def _start(job: Job, driver: int) -> None:
    global _worker
    _worker = Worker(job)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver hears Ctrl-C, and ends its workers

    def die_with_driver() -> None:
        while os.getppid() == driver:
            time.sleep(0.05)
        os._exit(1)  # an orphan would go on writing under a rerun

    if os.name == "posix":
        threading.Thread(target=die_with_driver, daemon=True).start()


def _run(task: Task) -> Outcome:
    assert _worker is not None
    return _worker.run(task)


class _Processes:
    def __init__(self, job: Job, workers: int) -> None:
        # Unlike `multiprocessing`, loky neither forks nor runs the user's script again.
        from loky import ProcessPoolExecutor

        job = shared_among(job, workers, -(-cores() // workers))
        self.pool = ProcessPoolExecutor(workers, initializer=_start, initargs=(job, os.getpid()))
        self.slots = workers + 1

    def submit(self, task: Task, watch: Watch) -> Future[Outcome]:
        future: Future[Outcome] = self.pool.submit(_run, task)
        return future


@contextlib.contextmanager
def local_executor(job: Job, workers: int) -> Iterator[Executor]:
    """Nothing is still running once this is left."""
    if workers == 1:
        threads = _Threads(job)
        try:
            yield threads
        finally:
            threads.stopped = True
            threads.pool.shutdown(cancel_futures=True)
        return
    processes = _Processes(job, workers)
    try:
        yield processes
    except BrokenExecutor:
        raise TokenmillError(
            "A worker process died, most often for want of memory. Finished shards are kept: "
            "run the same command again, with fewer --workers if it recurs."
        ) from None
    finally:
        processes.pool.shutdown(kill_workers=True)
