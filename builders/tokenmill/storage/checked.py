"""Remember which blocks of a local file have passed their checksums, so that each is hashed once.

A record belongs to a file's *stamp*: its inode, size, and times of modification and change. Any
write or copy gives a new stamp, even one that restores the modification time, and so starts an
empty record. Records lie in the cache folder, where the ranks of a machine share them and the data
may be read-only. One holds a label for the checksums, and then a byte for each block. A record that
is lost, or cannot be written, costs only another check.
"""

import contextlib
import os
import time
from collections.abc import Iterator

from tokenmill.storage.cache_options import Cache
from tokenmill.storage.checksums import BLOCK, Sums, digest
from tokenmill.storage.locations import is_remote

_PASSED = b"+"
_KEPT_SECONDS = 90 * 24 * 3600
_DEFAULT_CACHE = Cache()

_has_pruned = False


def stamp_of(status: os.stat_result) -> str:
    """Hash what changes when a file is written or copied. Machines differ on the device number."""
    facts = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return digest(facts.encode())


class CheckRecord:
    """The blocks of one file, as it was at `status`, that are known to match `sums`."""

    def __init__(self, status: os.stat_result, sums: Sums, cache: Cache = _DEFAULT_CACHE) -> None:
        self._label = f"{sums.checksum} {sums.first}\n".encode()
        # A reader with a cache of its own also counts what `build` and `verify` put in the usual.
        folders = dict.fromkeys([cache.folder(), _DEFAULT_CACHE.folder()])
        self._paths = [_path(folder, stamp_of(status)) for folder in folders]
        self._count = -(-status.st_size // BLOCK)

    @classmethod
    def of_file(cls, location: str, sums: Sums) -> "CheckRecord | None":
        """Return the record of the file as it is now, or None if it is remote or absent."""
        status = _status(location)
        return None if status is None else cls(status, sums)

    def unchecked(self, blocks: range) -> list[int]:
        """Return those of `blocks` that neither this process nor another has checked."""
        waiting = set(blocks)
        for path in self._paths:
            with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
                if file.read(len(self._label)) == self._label:
                    file.seek(blocks.start, os.SEEK_CUR)
                    marks = file.read(len(blocks))
                    if marks == _PASSED * len(blocks):
                        return []
                    pairs = zip(blocks, marks, strict=False)
                    waiting -= {block for block, mark in pairs if mark == _PASSED[0]}
        return sorted(waiting)

    def add(self, blocks: range | None = None) -> None:
        """Note that `blocks`, or else all blocks, have passed."""
        path, blocks = self._paths[0], range(self._count) if blocks is None else blocks
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            _prune(os.path.dirname(path))
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0), 0o666)
            with open(descriptor, "r+b", buffering=0) as file:
                if (label := file.read(len(self._label))) != self._label:
                    file.seek(0)
                    if label:  # the same file was once held to another manifest
                        file.truncate()
                    file.write(self._label)
                file.seek(blocks.start, os.SEEK_CUR)
                file.write(_PASSED * len(blocks))

    def forget(self) -> None:
        """Drop the record of a file that has decayed on the disk, which leaves its stamp alone."""
        for path in self._paths:
            with contextlib.suppress(OSError):
                os.unlink(path)


@contextlib.contextmanager
def following(source: str, target: str) -> Iterator[None]:
    """Keep the record of a file that is renamed inside this block, although its stamp changes."""
    before = _status(source)
    yield
    after = _status(target)
    if before and after and after.st_mtime_ns == before.st_mtime_ns:
        old, new = (_path(_DEFAULT_CACHE.folder(), stamp_of(status)) for status in (before, after))
        if os.path.exists(old):
            with contextlib.suppress(OSError):
                os.makedirs(os.path.dirname(new), exist_ok=True)
                os.replace(old, new)


def _status(location: str) -> os.stat_result | None:
    try:
        return None if is_remote(location) else os.stat(location)
    except OSError:
        return None


def _path(cache_folder: str, stamp: str) -> str:
    return os.path.join(cache_folder, "checked", stamp[0], stamp)


def _prune(folder: str) -> None:
    """Remove old records from one folder of the sixteen, once in each process."""
    global _has_pruned
    if _has_pruned:
        return
    _has_pruned, oldest = True, time.time() - _KEPT_SECONDS
    for entry in list(os.scandir(folder)):
        with contextlib.suppress(OSError):
            if entry.stat().st_mtime < oldest:
                os.unlink(entry.path)
