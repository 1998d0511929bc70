"""Random access to a file: one `preadv` a read, and no memory map, so resident memory stays flat.

The process keeps a bounded number of descriptors, and drops the oldest first. A descriptor closes
with its last reference, so one that is dropped stays open for a thread that is reading from it.
So the hot path takes no lock, and a fork can happen at any moment.

A file is held to what was known of it, when it is first read and then every two seconds that it is
in use, so that a reader does not go on with other data that has taken its place. If it has
checksums, `summed_blob.py` also checks each block before it is served.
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
from itertools import accumulate, repeat
from operator import attrgetter
from time import monotonic
from typing import TYPE_CHECKING, Any, Protocol, cast

from tokenmill.errors import DataError
from tokenmill.storage.checksums import digest
from tokenmill.storage.local import read_error
from tokenmill.storage.locations import shown

if TYPE_CHECKING:
    from numpy.typing import NDArray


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


def _seek_and_read(descriptor: int, buffers: Sequence[Any], offset: int) -> int:
    """Do what `preadv` does, on Windows."""
    with _seek_lock, open(descriptor, "rb", buffering=0, closefd=False) as file:
        file.seek(offset)
        return file.readinto(buffers[0]) or 0


_preadv = getattr(os, "preadv", _seek_and_read)


class Descriptor:
    """An open file. It may be read with no look at the disk until the time `trusted_until`."""

    __slots__ = ("compare_at", "number", "trusted_until", "unchecked")

    def __init__(self, number: int) -> None:
        self.number = number
        self.unchecked: set[int] = set()  # blocks that may not be served yet
        self.compare_at = self.trusted_until = -math.inf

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
    """A local file of ids or the like. `version` is the one that a listing gave for it."""

    def __init__(self, path: str, size: int, version: str = "") -> None:
        self.path, self.size, self._version = path, size, version
        self._descriptor: Descriptor | None = None
        self._seen: Any = None  # what `_state` gave when the file was last found unchanged
        self._sample = ""  # a hash of its two ends, from when it was first opened

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_descriptor": None}

    def _ready(self, offset: int, size: int) -> Descriptor:
        """Return the open file, once it is known to be unchanged and this range to be sound."""
        descriptor = self._descriptor
        if descriptor is None:
            descriptor = self._open()
        elif descriptor.compare_at < monotonic():
            descriptor = self._compared(descriptor)
        if descriptor.unchecked:
            self._check_blocks(descriptor, offset, size)
        if not descriptor.unchecked:
            descriptor.trusted_until = descriptor.compare_at
        return descriptor

    def _compared(self, descriptor: Descriptor) -> Descriptor:
        """Compare the open file with what is at its path now, and open that if it differs."""
        try:
            status = os.stat(self.path)
        except OSError:  # it was moved or removed, and the open file is still the right one
            self._admit_moved(descriptor)
        else:
            if self._state(status) != self._seen:
                self._descriptor = None
                return self._open()
        descriptor.compare_at = monotonic() + _CHECK_SECONDS
        return descriptor

    def _open(self) -> Descriptor:
        _keep_open(_most_open() - 1)
        try:
            descriptor = Descriptor(os.open(self.path, os.O_RDONLY | getattr(os, "O_BINARY", 0)))
        except OSError as error:
            if error.errno != errno.EMFILE or not _open_blobs:
                raise read_error(self.path, error) from error
            _keep_open(len(_open_blobs) // 2)
            return self._open()
        self._admit(descriptor, self._status(descriptor))
        descriptor.compare_at = monotonic() + _CHECK_SECONDS
        self._descriptor = descriptor
        _open_blobs.append(weakref.ref(self))
        return descriptor

    def _status(self, descriptor: Descriptor) -> os.stat_result:
        try:
            status = os.fstat(descriptor.number)
        except OSError as error:
            raise read_error(self.path, error) from error
        if status.st_size != self.size:
            raise DataError(
                f"{self.path} is {status.st_size:,} bytes, but should be {self.size:,}. "
                "It was changed, or the copy was cut short: fetch it again."
            )
        return status

    def _state(self, status: os.stat_result) -> Any:
        return status.st_ino, status.st_mtime_ns

    def _admit(self, descriptor: Descriptor, status: os.stat_result) -> None:
        """Refuse a file that is not the one that was listed or read before."""
        if (now := self._state(status)) != self._seen:
            if not self._is_the_same(descriptor, status):
                raise self._replaced()
            self._seen = now

    def _admit_moved(self, descriptor: Descriptor) -> None:
        self._admit(descriptor, self._status(descriptor))

    def _replaced(self) -> DataError:
        return DataError(
            f"{self.path} was replaced or modified after it was opened. Open the data again."
        )

    def _is_the_same(self, descriptor: Descriptor, status: os.stat_result) -> bool:
        inode, time = status.st_ino, status.st_mtime_ns
        sample = self._sampled(descriptor)
        if self._seen is None:
            self._sample = sample
            return self._version in ("", str(time))
        # Either alone may be harmless: people touch files, and some mounts renumber them.
        return (inode == self._seen[0] or time == self._seen[1]) and sample == self._sample

    def _check_blocks(self, descriptor: Descriptor, offset: int, size: int) -> None:
        """Check the blocks under a range. A file with no checksums has none to check."""

    def _sampled(self, descriptor: Descriptor) -> str:
        size = min(self.size, _SAMPLE)
        first, last = bytearray(size), bytearray(size)
        self._read_carefully(descriptor, first, 0)
        self._read_carefully(descriptor, last, self.size - size)
        return digest(first + last)

    def read_into(self, buffer: Any, offset: int) -> None:
        descriptor = self._descriptor
        if descriptor is None or descriptor.trusted_until < monotonic():
            descriptor = self._ready(offset, memoryview(buffer).nbytes)
        try:
            if _preadv(descriptor.number, [buffer], offset) == buffer.nbytes:
                return
        except (OSError, OverflowError, AttributeError):
            pass  # the careful path repeats the read, and names the cause if it fails too
        self._read_carefully(descriptor, buffer, int(offset))

    def _read_carefully(self, descriptor: Descriptor, buffer: Any, offset: int) -> None:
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


_SMALL_ROW = 3000  # up to here, copying a row twice costs less than making a view of its place
_MANY_HINTS, _PROBES = 1024, 64  # a hint costs as much as reading a short range that is cached
_descriptor_of, _number_of = attrgetter("_descriptor"), attrgetter("number")
_trusted_until = attrgetter("trusted_until")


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
    try:
        descriptors = list(map(_descriptor_of, blobs))
        if min(map(_trusted_until, descriptors)) < (now := monotonic()):
            for row, descriptor in enumerate(descriptors):
                if descriptor.trusted_until < now:
                    blob = cast(LocalBlob, blobs[row])
                    descriptors[row] = blob._ready(offsets[row], sizes[row])
        numbers = map(_number_of, descriptors)
        if len(view) <= _SMALL_ROW * len(sizes):
            view[:] = b"".join(map(os.pread, numbers, sizes, offsets))
            return
        edges = list(accumulate(sizes, initial=0))
        places = zip(map(view.__getitem__, map(slice, edges, edges[1:])))  # a list of one buffer
        if sum(map(_preadv, numbers, places, offsets)) == len(view):
            return
    except (AttributeError, OSError, OverflowError, ValueError):
        pass  # a blob is remote or not open, or a read failed or fell short
    at = 0
    for source, offset, size in zip(blobs, offsets, sizes, strict=True):
        source.read_into(view[at : at + size], offset)
        at += size


def _seem_cached(numbers: Sequence[int], offsets: Sequence[int]) -> bool:
    """Tell whether a sample of these places can be read without waiting for a disk."""
    step, byte = len(numbers) // _PROBES, [bytearray(1)]
    try:
        for number, offset in zip(numbers[::step], offsets[::step], strict=True):
            os.preadv(number, byte, offset, os.RWF_NOWAIT)
    except (AttributeError, OSError):  # it would wait, or the system cannot tell
        return False
    return True


def prefetch_ranges(blobs: Sequence[Blob], offsets: Sequence[int], sizes: Sequence[int]) -> None:
    """Say that these ranges, none of them empty, will be read soon."""
    try:
        descriptors = list(map(_descriptor_of, blobs))  # which keep their files open
        numbers = list(map(_number_of, descriptors))
        if len(numbers) < _MANY_HINTS or not _seem_cached(numbers, offsets):
            list(map(os.posix_fadvise, numbers, offsets, sizes, repeat(os.POSIX_FADV_WILLNEED)))
    except (AttributeError, OSError):  # a blob is remote or not open, or the system takes no hints
        for blob, offset, size in zip(blobs, offsets, sizes, strict=True):
            blob.prefetch(offset, size)
