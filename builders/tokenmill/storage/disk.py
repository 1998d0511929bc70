"""Durable writes to a local disk: write a temporary, flush it, rename it, flush the folder.

A writer holds an operating-system lock on its temporary, whose name follows from the target's.
So a rerun takes over what a killed writer left, and two live writers never share a file.
Every byte, flush and rename goes through `write`, `flush` and `rename`, where tests inject faults.
"""

import contextlib
import errno
import io
import itertools
import os
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

from tokenmill.errors import StorageError, UsageError
from tokenmill.report import log
from tokenmill.storage.checksums import digest
from tokenmill.storage.locations import TEMPORARY

LOCK = ".lock" + TEMPORARY

_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.ENOLCK)
_WRITE_BEHIND = 8 << 20
_STILL_WRITING = 128 << 20  # how far the disk may lag
_LONGEST_NAME = 200  # leaves room for the suffix within the usual 255 bytes


def write(descriptor: int, data: memoryview, path: str) -> int:
    return os.write(descriptor, data[: 1 << 30])  # macOS and Windows refuse 2 GiB at once


def flush(descriptor: int, path: str) -> None:
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise


def rename(source: str, path: str) -> None:
    os.replace(source, path)


@contextlib.contextmanager
def _writing(path: str, verb: str = "write") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        way_out = "Fix that"
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            way_out = "Free some space"
        cause = error.strerror or str(error)
        if isinstance(error, FileExistsError | NotADirectoryError):
            cause = "a file is in the place of one of its folders"
        raise StorageError(
            f"Cannot {verb} {path}: {cause}. {way_out}, then run the same command again."
        ) from error


def _flush_folder(folder: str) -> None:
    if sys.platform != "win32" and os.access(folder, os.R_OK):  # a drop box cannot be opened
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            flush(descriptor, folder)
        finally:
            os.close(descriptor)


def _make_folder(folder: str) -> None:
    if not os.path.isdir(folder):
        if (above := os.path.dirname(folder)) != folder:
            _make_folder(above)
        os.makedirs(folder, exist_ok=True)
        _flush_folder(above)


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


if sys.platform == "win32":

    def claim(path: str) -> int | None:
        try:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)  # refused while a live process has the file open
        except PermissionError:
            return None
        try:
            return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_BINARY)
        except FileExistsError:
            return None

else:
    import fcntl

    def _try_lock(descriptor: int, path: str) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
            if os.path.basename(path) == LOCK:
                log.warning("%s has no file locks: run one job at a time.", os.path.dirname(path))
        return True

    def claim(path: str) -> int | None:
        """Create `path` and lock it, or return None if a live process holds it.

        A file that is there already is replaced, never reused: where locks do not reach other
        machines, its writer then finds it gone instead of sharing it.
        """
        flags = os.O_WRONLY | os.O_NOFOLLOW
        while True:
            try:
                descriptor, is_new = os.open(path, flags | os.O_CREAT | os.O_EXCL, 0o666), True
            except FileExistsError:
                try:
                    descriptor, is_new = os.open(path, flags), False
                except FileNotFoundError:
                    continue
            with contextlib.ExitStack() as undo:
                undo.callback(os.close, descriptor)
                if not _try_lock(descriptor, path):
                    return None
                if not _is_at(descriptor, path):  # its last holder has just moved it away
                    continue
                if is_new:
                    undo.pop_all()
                    return descriptor
                os.unlink(path)


def discard(descriptor: int, path: str) -> None:
    if sys.platform == "win32":
        os.close(descriptor)
        with contextlib.suppress(OSError):
            os.unlink(path)
    else:
        with contextlib.suppress(OSError):
            if _is_at(descriptor, path):
                os.unlink(path)
        with contextlib.suppress(OSError):
            os.close(descriptor)


class _Sink(io.RawIOBase):
    """Has no `fileno`, so that no library can write around the error handling."""

    def __init__(self, descriptor: int, path: str) -> None:
        self._descriptor, self._path = descriptor, path
        self.failure: OSError | None = None
        self._written = self._advised = 0

    def writable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return os.lseek(self._descriptor, offset, whence)

    def write(self, data: Any) -> int:
        with _writing(self._path):
            try:
                count = write(self._descriptor, memoryview(data).cast("B"), self._path)
            except OSError as error:
                self.failure = error
                raise
        self._written += count
        if self._written >= self._advised + _WRITE_BEHIND:
            self._write_behind()
        return count

    def _write_behind(self) -> None:
        """Start a big file's writeback now, and free the pages that are on the disk already."""
        start, self._advised = max(0, self._advised - _STILL_WRITING), self._written
        if hasattr(os, "posix_fadvise"):
            with contextlib.suppress(OSError):
                size = self._written - start
                os.posix_fadvise(self._descriptor, start, size, os.POSIX_FADV_DONTNEED)


@contextlib.contextmanager
def atomic_write(path: str, more_follow: bool = False) -> Iterator[BinaryIO]:
    if os.path.islink(path):  # its file may lie in another folder than those that follow
        path, more_follow = os.path.realpath(path), False
    folder, name = os.path.split(path)
    if len(os.fsencode(name)) > _LONGEST_NAME:
        name = digest(os.fsencode(name))
    with _writing(path):
        if os.path.exists(path) and not os.path.isfile(path):
            raise UsageError(f"{path} is a folder, a pipe or a device. Name a file to write.")
        _make_folder(folder)
        for slot in itertools.count():
            temporary = os.path.join(folder, f".{name}.{slot}{TEMPORARY}")
            if (descriptor := claim(temporary)) is not None:
                break
    assert descriptor is not None
    sink = _Sink(descriptor, path)
    file = io.BufferedWriter(sink, 1 << 16)
    try:
        yield file
        file.close()
        with _writing(path):
            if sink.failure:  # the caller, or a library's finaliser, swallowed it
                raise sink.failure
            flush(descriptor, path)
            if not _is_at(descriptor, temporary):
                raise OSError("another process removed its temporary file")
            if sys.platform == "win32":  # which cannot rename an open file
                os.close(descriptor)
                descriptor = os.open(os.devnull, os.O_RDONLY)
            rename(temporary, path)
    except BaseException:
        sink.close()
        discard(descriptor, temporary)
        raise
    with _writing(path):
        os.close(descriptor)
        if not more_follow:
            _flush_folder(folder)


def remove(path: str) -> None:
    with _writing(path, "remove"), contextlib.suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(path)
        _flush_folder(os.path.dirname(path))


def move(source: str, path: str) -> None:
    with _writing(path, f"move {source} to"):
        _make_folder(os.path.dirname(path))
        rename(source, path)
        for folder in dict.fromkeys(map(os.path.dirname, (path, source))):
            _flush_folder(folder)


def remove_temporaries(folder: str) -> None:
    for root, _, names in os.walk(folder):
        for path in (os.path.join(root, name) for name in names if name.endswith(TEMPORARY)):
            if os.path.basename(path) != LOCK:
                with _writing(path, "remove"):
                    if (descriptor := claim(path)) is not None:
                        discard(descriptor, path)


@contextlib.contextmanager
def lock(folder: str) -> Iterator[None]:
    path = os.path.join(folder, LOCK)
    with _writing(folder, "write to"):
        _make_folder(folder)
        descriptor = claim(path)
    if descriptor is None:
        raise UsageError(
            f"Another tokenmill process is writing to {folder}. "
            "Wait for it to end, or choose another output."
        )
    try:
        yield
    finally:
        discard(descriptor, path)
