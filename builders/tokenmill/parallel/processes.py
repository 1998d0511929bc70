"""Worker processes, for work that holds the GIL. None outlives the process that started it."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor
from typing import Any

from tokenmill.errors import TokenmillError

_RUN_AGAIN = "Finished work is kept: run the same command again, with fewer --workers if it recurs."


@contextlib.contextmanager
def worker_processes(
    count: int,
    initializer: Callable[..., object] | None = None,
    initargs: tuple[Any, ...] = (),
    way_out: str = _RUN_AGAIN,
) -> Iterator[Executor]:
    """Yield an executor of `count` processes. Leaving the block kills what is still running."""
    # Unlike `multiprocessing`, loky neither forks nor runs the user's script again.
    from loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(
        count, initializer=_start, initargs=(os.getpid(), initializer, initargs)
    )
    try:
        yield pool
    except BrokenExecutor:
        raise TokenmillError(
            f"A worker process died, most often for want of memory. {way_out}"
        ) from None
    finally:
        pool.shutdown(kill_workers=True)


def _start(
    parent: int, initializer: Callable[..., object] | None, initargs: tuple[Any, ...]
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears Ctrl-C, and ends its workers
    if os.name == "posix":
        threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    if initializer:
        initializer(*initargs)


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.05)
    os._exit(1)  # an orphan would go on writing under a rerun
