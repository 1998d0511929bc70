"""Keep a folder in a bucket to one writer, by a lease, since buckets have no locks.

The holder rewrites a small object several times in each lease period. Another process that finds
the object watches it: a change means that the holder lives, and a whole period without one means
that it died. No clocks are compared. A holder on the same machine is looked up by its process id.
"""

import contextlib
import itertools
import os
import socket
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from typing import Any

from tokenmill.errors import NotFoundError, StorageError, UsageError
from tokenmill.report import log
from tokenmill.storage.checksums import digest
from tokenmill.storage.disk import LOCK
from tokenmill.storage.locations import join, shown
from tokenmill.storage.remote import buckets
from tokenmill.storage.remote.failures import UnlistableError
from tokenmill.storage.remote.retry import patience

_BEATS = 6

_lost: set[str] = set()


def refuse_if_lost(url: str) -> None:
    for folder in tuple(_lost):
        if url.startswith(folder + "/"):
            raise StorageError(
                f"Another process took over {shown(folder)} while this one was out of touch. "
                "Let that one finish."
            )


def _machine() -> str:
    """Name this host and process namespace, within which a process id can be looked up."""
    space = os.readlink("/proc/self/ns/pid") if os.path.islink("/proc/self/ns/pid") else ""
    return digest(f"{socket.gethostname()} {space}".encode())


def _has_died(record: str) -> bool:
    """Tell whether a lease names a process of this machine that no longer exists."""
    machine, _, rest = record.partition(" ")
    process = rest.partition(" ")[0]
    if sys.platform != "win32" and machine == _machine() and process.isdecimal():
        try:
            os.kill(int(process), 0)  # signal 0 only asks whether it exists
        except (OSError, OverflowError) as error:
            return isinstance(error, ProcessLookupError)
    return False


def _read(url: str) -> str | None:
    try:
        data: bytes = buckets.call(url, lambda filesystem, path: filesystem.cat_file(path))
    except NotFoundError:
        return None
    return data.decode(errors="replace")


def _write(url: str, record: str, mode: str = "overwrite") -> None:
    def put(filesystem: Any, path: str) -> None:
        with contextlib.suppress(FileExistsError):  # reading it back shows who won
            filesystem.pipe_file(path, record.encode(), mode=mode)

    buckets.call(url, put, "write")


def _acquire(url: str, holder: str, lease: float) -> bool:
    record = _read(url)
    if record is not None and not _has_died(record):
        log.info("%s is locked. Watching for up to %.0f s if its writer lives.", shown(url), lease)
        deadline = time.monotonic() + lease
        while (now := _read(url)) == record and time.monotonic() < deadline:
            time.sleep(lease / _BEATS / 4)
        if now not in (None, record):
            return False
        record = now
    if record is None:
        with contextlib.suppress(StorageError):  # not every store can write only if absent
            _write(url, holder, "create")
        if (now := _read(url)) is not None:
            return now == holder
    _write(url, holder)
    time.sleep(min(1, lease / _BEATS))  # of two that take over at once, the later write stands
    return _read(url) == holder


@contextlib.contextmanager
def lock(folder: str) -> Iterator[None]:
    url, lease = join(folder, LOCK), min(30, max(1, patience()))
    holder, done = f"{_machine()} {os.getpid()} {uuid.uuid4().hex}", threading.Event()
    try:  # a writer that cannot see what a folder holds would write over it
        buckets.entries(folder, False)
    except UnlistableError:
        raise StorageError(
            f"Cannot write to {shown(folder)}: access is denied to its listing, which shows what "
            "is there already. Use credentials that have s3:ListBucket."
        ) from None
    if not _acquire(url, holder, lease):
        raise UsageError(
            f"Another tokenmill process is writing to {shown(folder)}. "
            "Wait for it to end, or choose another output."
        )

    def renew() -> None:
        for beat in itertools.count():
            if done.wait(lease / _BEATS):
                return
            with contextlib.suppress(StorageError):  # the job's own writes will report it
                if not (_read(url) or "").startswith(holder):
                    _lost.add(folder)
                    return
                _write(url, f"{holder} {beat}")

    thread = threading.Thread(target=renew, name="tokenmill-lease", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(lease / _BEATS)
        with contextlib.suppress(StorageError):  # a lease that is left behind runs out
            if not thread.is_alive() and (_read(url) or "").startswith(holder):
                buckets.remove(url)
        _lost.discard(folder)
