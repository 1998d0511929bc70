"""The disk cache of remote blocks, which the processes of a machine share.

A block is a file of 4 KiB pages, each led by a checksum that also covers the block's key and the
page's number. A read checks just the pages that it touches, so it takes no lock, and whatever a
crash, a race or a bad disk leaves behind is only a miss.

Writers take turns under one lock and keep a running total. Before a write would pass the limit,
the folder is measured and the least recently used blocks go, at least 1/64 of the limit at a time.
The folder may be deleted at any moment, even in the middle of a write.
"""

import contextlib
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import TypeVar

from xxhash import xxh3_64_digest, xxh3_128_hexdigest

from tokenmill.counts import format_bytes
from tokenmill.errors import StorageError, UsageError
from tokenmill.report import log
from tokenmill.storage import disk
from tokenmill.storage.cache_options import Cache
from tokenmill.storage.remote.retry import patience, stall_seconds

T = TypeVar("T")

_PAGE, _SUM = 4096, 8
_STRIDE = _SUM + _PAGE
_OVERHEAD = 3 * 4096  # the folders and the total
_TOUCH_SECONDS = 0.25
_LONGEST_PAUSE = 0.25
_LENGTH = 8  # the bytes that state the length of a whole entry
_WRITE_TRIES = 50  # `rm -r` takes a while, and may undo several
_BLOCK_NAME = re.compile(r"[0-9a-f]{32}(\.lock)?")
_READ = os.O_RDONLY | getattr(os, "O_BINARY", 0)

_measured: set[str] = set()
_unwritable: set[str] = set()
_storing: dict[tuple[int, str], threading.Lock] = {}  # by process, as a fork can copy a held lock


class CacheError(StorageError):
    """The cache cannot be written to."""


def make_key(*parts: object) -> str:
    return xxh3_128_hexdigest(ascii(parts).encode())


def _cost(size: int) -> int:
    """Return the disk space that a file takes: whole disk blocks, and a folder entry."""
    return -(-size // 4096) * 4096 + 128


def turns(cancel: threading.Event | None, longest_wait: float = 0) -> Iterator[bool]:
    """Pause between looks at another process's download, and yield whether it is overdue.

    Each pause is a share of the wait so far. So little time is lost, and hundreds of waiting
    threads do not take the processor from the one that they wait for.
    """
    began, seconds = time.monotonic(), max(2 * stall_seconds(), longest_wait)
    while not (cancel and cancel.is_set()):
        yield (waited := time.monotonic() - began) > seconds
        time.sleep(min(0.002 + waited / 4, _LONGEST_PAUSE))
    raise CancelledError


class BlockCache:
    def __init__(self, options: Cache, name: str = "blocks") -> None:
        self.folder, self.limit = os.path.join(options.folder(), name), options.capacity
        self._prefix = self.folder + os.sep

    def read(self, key: str, start: int, stop: int) -> bytes | None:
        """Read bytes of a block, or return None if they are absent or damaged."""
        first, last = start // _PAGE, (stop - 1) // _PAGE
        try:
            descriptor = os.open(self._prefix + key, _READ)
            try:
                os.lseek(descriptor, first * _STRIDE, os.SEEK_SET)
                stored = os.read(descriptor, (last + 1 - first) * _STRIDE)
                if abs(time.time() - os.fstat(descriptor).st_mtime) > _TOUCH_SECONDS:
                    self.touch(key)
            finally:
                os.close(descriptor)
        except OSError:
            return None
        pages, seed = [], int(key[:15], 16) + first
        for at in range(0, len(stored), _STRIDE):
            pages.append(page := stored[at + _SUM : at + _STRIDE])
            if xxh3_64_digest(page, seed + len(pages)) != stored[at : at + _SUM]:
                return None
        data = b"".join(pages)[start - first * _PAGE : stop - first * _PAGE]
        return data if len(data) == stop - start else None

    def _read_whole(self, key: str) -> bytes | None:
        length = self.read(key, 0, _LENGTH)
        return length and self.read(key, _LENGTH, _LENGTH + int.from_bytes(length, "little"))

    def shared(
        self,
        key: str,
        fetch: Callable[[], bytes],
        cancel: threading.Event | None = None,
        longest_wait: float = 0,
    ) -> bytes:
        """Return what `fetch` gives. Of the processes that ask for this key, only one calls it.

        The others wait, for at least `longest_wait` seconds, before they call it themselves. If the
        cache cannot keep the bytes, they are still returned.
        """
        with contextlib.ExitStack() as held:
            for overdue in turns(cancel, longest_wait):
                if (data := self._read_whole(key)) is not None:
                    return data
                try:
                    if self.claim(key, held) or overdue:
                        break
                except CacheError as error:
                    self._go_without(error)
                    return fetch()
            if (data := self._read_whole(key)) is not None:  # stored just before the claim
                return data
            data = fetch()
            if 2 * (_cost(len(data)) + _OVERHEAD) <= self.limit:
                try:
                    self.store(key, len(data).to_bytes(_LENGTH, "little") + data)
                except CacheError as error:
                    self._go_without(error)
            return data

    def _go_without(self, error: CacheError) -> None:
        if self.folder not in _unwritable:
            _unwritable.add(self.folder)
            log.warning("%s Until then, each process downloads for itself.", error)

    def touch(self, key: str) -> bool:
        """Mark a block as just used. Returns whether it is there."""
        try:
            os.utime(self._prefix + key)
        except OSError:
            return False
        return True

    def _write(self, action: Callable[[], T]) -> T:
        """Run `action`, making the folder if it is missing or is deleted meanwhile."""
        for tried in range(_WRITE_TRIES):
            try:
                if tried:
                    os.makedirs(self.folder, exist_ok=True)
                return action()
            except OSError as error:
                failure = error
            # `makedirs` raises FileExistsError too for a folder that goes just after it was seen.
            if not isinstance(failure, FileNotFoundError | FileExistsError):
                break
            time.sleep(0.002)
        raise CacheError(
            f"Cannot write to the cache {self.folder}: {failure.strerror or failure}. "
            "Choose another cache_dir, or a cache_limit that its disk has room for."
        ) from failure

    def claim(self, key: str, held: contextlib.ExitStack) -> bool:
        """Try to lock a block for fetching until `held` ends, and return whether that worked."""
        path = f"{self._prefix}{key}.lock"
        descriptor = self._write(lambda: disk.claim(path))
        if descriptor is not None:
            held.callback(disk.discard, descriptor, path)
        return descriptor is not None

    def store(self, key: str, data: bytes) -> None:
        seed, view = int(key[:15], 16), memoryview(data)
        parts: list[bytes | memoryview] = []
        for number, at in enumerate(range(0, len(data), _PAGE), 1):
            page = view[at : at + _PAGE]
            parts += [xxh3_64_digest(page, seed + number), page]
        stored, path = b"".join(parts), self._prefix + key
        if _cost(len(stored)) + _OVERHEAD > self.limit:
            raise UsageError(
                f"cache_limit is {format_bytes(self.limit)}, too small for a block of "
                f"{format_bytes(len(data))}. Raise cache_limit."
            )

        def write() -> None:
            self._make_room(_cost(len(stored)))
            with open(path, "wb") as file:
                file.write(stored)

        # Threads queue here, so that only one in each process polls the lock between processes.
        queue = _storing.setdefault((os.getpid(), self.folder), threading.Lock())
        with queue, contextlib.ExitStack() as held:
            deadline = time.monotonic() + max(60, patience())
            while not self.claim("total", held):
                if time.monotonic() > deadline:
                    raise CacheError(
                        f"A stopped process holds the cache {self.folder}. "
                        "End it, or choose another cache_dir."
                    )
                time.sleep(0.002)
            self._write(write)

    def _make_room(self, cost: int) -> None:
        """Count `cost` before it is written, so that a crash leaves the total too high."""
        path = self._prefix + "total"
        with open(path, "r+b" if os.path.exists(path) else "w+b") as file:
            record = file.read(16)
            total = int.from_bytes(record[:8], "little")
            trusted = self.folder in _measured and xxh3_64_digest(record[:8]) == record[8:]
            if not trusted or total + cost > self.limit:
                total = self._evict(cost)
                _measured.add(self.folder)
            record = (total + cost).to_bytes(8, "little")
            file.seek(0)
            file.write(record + xxh3_64_digest(record))

    def _evict(self, cost: int) -> int:
        """Remove the oldest blocks until `cost` more bytes fit, and return the bytes in use."""
        blocks = []
        for name in filter(_BLOCK_NAME.fullmatch, os.listdir(self.folder)):
            if name.endswith(".lock"):
                with contextlib.ExitStack() as held:  # which removes one that a dead process left
                    self.claim(name.removesuffix(".lock"), held)
                continue
            with contextlib.suppress(FileNotFoundError):
                status = os.stat(self._prefix + name)
                blocks.append((status.st_mtime_ns, name, _cost(status.st_size)))
        total = _OVERHEAD + sum(size for _, _, size in blocks)
        if total + cost > self.limit:
            for _, name, size in sorted(blocks):
                if total + max(cost, self.limit // 64) <= self.limit:
                    break
                with contextlib.suppress(PermissionError):  # on Windows, while it is being read
                    with contextlib.suppress(FileNotFoundError):
                        os.unlink(self._prefix + name)
                    total -= size
        if total + cost > self.limit:
            raise OSError("its old blocks cannot be removed")
        return total
