"""Random access to a file: one `preadv` a read, and no memory map, so resident memory stays flat.

The process keeps a bounded number of descriptors, and drops the oldest first. A descriptor closes
with its last reference, so one that is dropped stays open for a thread that is reading from it.
So the hot path takes no lock, and a fork can happen at any moment.

A file is held to what was known of it, when it is first read and then every two seconds that it is
in use, so that a reader does not go on with other data that has taken its place.
"""

import collections
import contextlib
import errno
import math
import os
import sys
import threading
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import repeat
from operator import attrgetter
from time import monotonic
from typing import TYPE_CHECKING, Any, Protocol, cast

from tokenmill.counts import parse_count
from tokenmill.errors import DataError, NotFoundError
from tokenmill.storage.checksums import BLOCK, ENTRY, block_sums, digest
from tokenmill.storage.local import absolute, read_bytes, read_error
from tokenmill.storage.locations import is_hub, is_remote, shown
from tokenmill.storage.remote.server import is_offline

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(frozen=True)
class Cache:
    """Where blocks of remote files are kept, and how many bytes they may take."""

    dir: str | None = None
    limit: int | None = None

    def folder(self) -> str:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.join("~", ".cache")
        chosen = self.dir or os.environ.get("TOKENMILL_CACHE_DIR")
        return absolute(chosen or os.path.join(home, "tokenmill"))

    @property
    def capacity(self) -> int:
        if self.limit is not None:
            return self.limit
        name = "TOKENMILL_CACHE_LIMIT"
        return parse_count(os.environ.get(name) or "20GB", name)

    def capacity_for(self, location: str) -> int | None:
        """None for data that is read in place: on a disk, or from the Hub's cache when offline."""
        is_fetched = is_remote(location) and not (is_hub(location) and is_offline())
        return self.capacity if is_fetched else None

    @staticmethod
    def limit_for(size: int, files: int = 0) -> int:
        """A limit under which `size` bytes, in so many files, all stay in the cache.

        Pages carry checksums, a 64th is freed at a time, and each file ends in a partial page and
        may have a `.sum` file or a header beside it.
        """
        return size + size // 32 + 3 * 4224 * (files + 1)


@dataclass(frozen=True)
class Sums:
    """A `.sum` file, its own hash, and the entry at which a file's blocks begin."""

    location: str
    checksum: str
    first: int = 0
    opened_ns: float = math.inf  # the time at which that hash was read from the manifest


class Blob(Protocol):
    """A file of known size: lazy, picklable, and safe across threads and forks."""

    size: int

    def read_into(self, buffer: Any, offset: int) -> None:
        """Fill a contiguous buffer of any item type. A short read is a `DataError`."""

    def read(self, offset: int, size: int) -> bytes: ...

    def gather(self, offsets: "NDArray[Any] | list[int]", out: "NDArray[Any]") -> None:
        """Fill row i of the contiguous 2-D `out` from the byte offset `offsets[i]`."""

    def prefetch(self, offset: int, size: int) -> None:
        """Say that a range will be read soon. Returns at once."""


def check_range(name: str, size: int, offset: int, count: int) -> None:
    if offset < 0 or count < 0 or offset + count > size:
        name = shown(name)
        raise DataError(
            f"{name} is {size:,} bytes, so it has no bytes {offset:,} to {offset + count:,}. "
            "It, or the index that points into it, is damaged: fetch it again."
        )


_CHECK_SECONDS = 2.0
_SAMPLE = 4096

_seek_lock = threading.Lock()


def _seek_and_read(descriptor: int, buffers: list[Any], offset: int) -> int:
    """`preadv` for Windows."""
    with _seek_lock, open(descriptor, "rb", buffering=0, closefd=False) as file:
        file.seek(offset)
        return file.readinto(buffers[0]) or 0


_preadv = getattr(os, "preadv", _seek_and_read)


class _Descriptor:
    __slots__ = ("check_at", "number")

    def __init__(self, number: int) -> None:
        self.number = number
        self.check_at = monotonic() + _CHECK_SECONDS

    def __del__(self, close: Any = os.close) -> None:
        close(self.number)


_open_blobs: collections.deque[weakref.ref["LocalBlob"]] = collections.deque()


def _most_open() -> int:
    if sys.platform == "win32":
        return 256
    import resource

    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 8192 if allowed == resource.RLIM_INFINITY else min(8192, allowed // 4)


def _keep_open(size: int) -> None:
    with contextlib.suppress(IndexError):  # another thread emptied it first
        while len(_open_blobs) > size:
            if blob := _open_blobs.popleft()():
                blob._descriptor = None


class LocalBlob:
    """`version` is the file's in a listing. With `sums`, the `.sum` file vouches for it instead."""

    def __init__(self, path: str, size: int, version: str = "", sums: Sums | None = None) -> None:
        self.path, self.size = path, size
        self._version, self._sums = "" if sums else version, sums
        self._descriptor: _Descriptor | None = None
        self._seen: tuple[int, int] | None = None  # its inode and time, when last found unchanged
        self._sample = ""  # of its bytes, when it was first opened

    def __reduce__(self) -> tuple[Any, ...]:
        known = {"_seen": self._seen, "_sample": self._sample}
        return LocalBlob, (self.path, self.size, self._version, self._sums), known

    def _checked(self) -> _Descriptor:
        """The open file, compared again with what is at its path if that is due."""
        if (descriptor := self._descriptor) is None:
            return self._open()
        if descriptor.check_at < monotonic():
            try:
                status = os.stat(self.path)
            except OSError:  # it was moved or removed, and the open file is still the right one
                self._check(descriptor)
            else:
                if (status.st_ino, status.st_mtime_ns) != self._seen:
                    self._descriptor = None
                    return self._open()
            descriptor.check_at = monotonic() + _CHECK_SECONDS
        return descriptor

    def _open(self) -> _Descriptor:
        _keep_open(_most_open() - 1)
        try:
            descriptor = _Descriptor(os.open(self.path, os.O_RDONLY | getattr(os, "O_BINARY", 0)))
        except OSError as error:
            if error.errno != errno.EMFILE or not _open_blobs:
                raise read_error(self.path, error) from error
            _keep_open(len(_open_blobs) // 2)
            return self._open()
        self._check(descriptor)
        self._descriptor = descriptor
        _open_blobs.append(weakref.ref(self))
        return descriptor

    def _check(self, descriptor: _Descriptor) -> None:
        try:
            status = os.fstat(descriptor.number)
        except OSError as error:
            raise read_error(self.path, error) from error
        if status.st_size != self.size:
            raise DataError(
                f"{self.path} is {status.st_size:,} bytes, but should be {self.size:,}. "
                "It was changed, or the copy was cut short: fetch it again."
            )
        if (now := (status.st_ino, status.st_mtime_ns)) != self._seen:
            if not self._is_the_same(descriptor, status):
                cause = "was replaced or modified after it was opened"
                if self._sums:
                    cause += ", or its .sum file is damaged"
                raise DataError(f"{self.path} {cause}. Open the data again.")
            self._seen = now

    def _is_the_same(self, descriptor: _Descriptor, status: os.stat_result) -> bool:
        if self._sums:
            with contextlib.suppress(NotFoundError):  # a copy may have left the `.sum` files out
                return self._matches(descriptor, self._sums, status)
        inode, time = status.st_ino, status.st_mtime_ns
        sample = self._sampled(descriptor)
        if self._seen is None:
            self._sample = sample
            return self._version in ("", str(time))
        # Either alone may be harmless: people touch files, and some mounts renumber them.
        return (inode == self._seen[0] or time == self._seen[1]) and sample == self._sample

    def _matches(self, descriptor: _Descriptor, sums: Sums, status: os.stat_result) -> bool:
        entries = read_bytes(sums.location, 0, None)
        if digest(entries) != sums.checksum:
            return False
        if status.st_ctime_ns <= sums.opened_ns:
            return True
        # The file has changed or moved since, and its new `.sum` file may be yet to come.
        for start in {0, (self.size - 1) // BLOCK * BLOCK} if self.size else ():
            block = bytearray(min(BLOCK, self.size - start))
            self._read_carefully(descriptor, block, start)
            at = (sums.first + start // BLOCK) * ENTRY
            if block_sums(block) != entries[at : at + ENTRY]:
                return False
        return True

    def _sampled(self, descriptor: _Descriptor) -> str:
        size = min(self.size, _SAMPLE)
        first, last = bytearray(size), bytearray(size)
        self._read_carefully(descriptor, first, 0)
        self._read_carefully(descriptor, last, self.size - size)
        return digest(first + last)

    def read_into(self, buffer: Any, offset: int) -> None:
        descriptor = self._descriptor
        if descriptor is None or descriptor.check_at < monotonic():
            descriptor = self._checked()
        try:
            if _preadv(descriptor.number, [buffer], offset) == buffer.nbytes:
                return
        except (OSError, OverflowError, AttributeError):
            pass  # the careful path repeats the read, and names the cause if it fails too
        self._read_carefully(descriptor, buffer, int(offset))

    def _read_carefully(self, descriptor: _Descriptor, buffer: Any, offset: int) -> None:
        view = memoryview(buffer)
        check_range(self.path, self.size, offset, view.nbytes)
        while view.nbytes:
            view = view.cast("B")
            try:
                count = _preadv(descriptor.number, [view[: 1 << 30]], offset)
            except OSError as error:
                raise read_error(self.path, error) from error
            if not count:
                raise DataError(
                    f"{self.path} has no byte {offset:,}, but was {self.size:,} bytes when it was "
                    "opened. It was cut short while it was being read: fetch it again."
                )
            view, offset = view[count:], offset + count

    def read(self, offset: int, size: int) -> bytes:
        check_range(self.path, self.size, offset, size)
        buffer = memoryview(bytearray(size))
        self.read_into(buffer, offset)
        return bytes(buffer)

    def gather(self, offsets: "NDArray[Any] | list[int]", out: "NDArray[Any]") -> None:
        gather([self] * len(out), offsets if isinstance(offsets, list) else offsets.tolist(), out)

    def prefetch(self, offset: int, size: int) -> None:
        if size > 0 and hasattr(os, "posix_fadvise"):
            descriptor = self._descriptor or self._open()
            with contextlib.suppress(OSError):
                os.posix_fadvise(descriptor.number, offset, size, os.POSIX_FADV_WILLNEED)


_SMALL_ROW = 1 << 14  # up to here, copying a row twice costs less than a Python call for it
_descriptor_of, _number_of = attrgetter("_descriptor"), attrgetter("number")
_check_at = attrgetter("check_at")


def gather(blobs: Sequence[Blob], offsets: Sequence[int], out: "NDArray[Any]") -> None:
    """Fill row i of the contiguous 2-D `out` from `blobs[i]`, at the byte `offsets[i]`."""
    if out.size:
        read_ranges(blobs, offsets, [out.nbytes // len(out)] * len(out), out)


def read_ranges(
    blobs: Sequence[Blob], offsets: Sequence[int], sizes: Sequence[int], out: "NDArray[Any]"
) -> None:
    """Fill the contiguous `out` with `sizes[i]` bytes of `blobs[i]` at `offsets[i]`, end to end."""
    if not out.size:
        return
    view = out.data.cast("B")
    if len(view) <= _SMALL_ROW * len(sizes):
        try:
            descriptors = list(map(_descriptor_of, blobs))
            if min(map(_check_at, descriptors)) < monotonic():
                descriptors = [cast(LocalBlob, blob)._checked() for blob in blobs]
            view[:] = b"".join(map(os.pread, map(_number_of, descriptors), sizes, offsets))
            return
        except (AttributeError, OSError, OverflowError, ValueError):
            pass  # a blob is remote or not open, or a read failed or fell short
    at = 0
    for blob, offset, size in zip(blobs, offsets, sizes, strict=True):
        blob.read_into(view[at : at + size], offset)
        at += size


def prefetch_ranges(blobs: Sequence[Blob], offsets: Sequence[int], sizes: Sequence[int]) -> None:
    """Say that these ranges, none of them empty, will be read soon."""
    try:
        descriptors = list(map(_descriptor_of, blobs))
        advice = repeat(os.POSIX_FADV_WILLNEED)
        list(map(os.posix_fadvise, map(_number_of, descriptors), offsets, sizes, advice))
    except (AttributeError, OSError):  # a blob is remote or not open, or the system takes no hints
        for blob, offset, size in zip(blobs, offsets, sizes, strict=True):
            blob.prefetch(offset, size)
