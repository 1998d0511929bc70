"""The folder in which a job keeps its work records, and the lock that keeps a second run out."""

import contextlib
import fnmatch
import os
import shutil
from collections.abc import Iterator

from tokenmill import storage
from tokenmill.storage.disk import LOCK

_PART = "part-{}-of-{}"


@contextlib.contextmanager
def locked(work: str, part: tuple[int, int] | None) -> Iterator[None]:
    """Lock an output's work folder, or one part of it. A failed job leaves no empty folders."""
    lock = storage.join(work, _PART.format(*part)) if part else work
    folders = () if storage.is_remote(work) else (lock, work, os.path.dirname(work))
    made = [folder for folder in folders if not os.path.exists(folder)]
    try:
        with storage.lock(lock):
            if not (part or storage.is_remote(work)):
                for name in fnmatch.filter(os.listdir(work), _PART.format("*", "*")):
                    with storage.lock(storage.join(work, name)):
                        pass  # a part that is still running would write under this job
            yield
    finally:
        for folder in made:
            with contextlib.suppress(OSError):
                os.rmdir(folder)


@contextlib.contextmanager
def resumable(work: str, part: tuple[int, int] | None) -> Iterator[None]:
    """Lock a local work folder, and remove it once the whole job has succeeded.

    A failure, Ctrl-C or the end of a part leaves the records for the next run.
    """
    with locked(work, part):
        yield
        if part:
            return
        for name in set(os.listdir(work)) - {LOCK}:
            shutil.rmtree(os.path.join(work, name), ignore_errors=True)
    with contextlib.suppress(OSError):
        os.rmdir(work)
