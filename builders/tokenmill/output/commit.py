"""Replace files that are read together, so that no reader ever sees a mix of old and new.

Builds, views, exports and pushes all go through the same three steps:

1. Refuse if a file in the way is not on the command's own record of what it wrote.
2. Write the `INCOMPLETE` marker. Every reader refuses a folder that has one.
3. Make the changes in order, and remove the marker.

Each change can be made twice, so a rerun mends a kill at any moment, and none needs an atomic
rename, so a bucket does as well as a disk. The changes are plain data: `apply` makes them in a
folder, and a push sends the same list to the Hub.
"""

import contextlib
import functools
import hashlib
import io
import os
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, BinaryIO, TypeVar, cast

from tokenmill import storage
from tokenmill.errors import NotFoundError, UsageError
from tokenmill.storage.marker import INCOMPLETE, is_incomplete


@dataclass(frozen=True)
class NewFile:
    """A file to write. Its bytes are made only when they are needed, and never held whole."""

    name: str
    write: Callable[[BinaryIO], object]
    size: int | None = None  # None if it is unknown until written; then `name` holds a content hash
    path: str | None = None  # a local file that has these bytes already

    @classmethod
    def of_bytes(cls, name: str, data: bytes) -> "NewFile":
        return cls(name, lambda file: file.write(data), len(data))

    @classmethod
    def copy_of(cls, name: str, location: str, size: int) -> "NewFile":
        local = None if storage.is_remote(location) else location
        return cls(name, functools.partial(_copy, location), size, local)

    def hash(self, algorithm: str, prefix: bytes = b"") -> str:
        sink = _Hasher(algorithm, prefix)
        self.write(cast(BinaryIO, sink))
        return sink.hasher.hexdigest()


@dataclass(frozen=True)
class Move:
    """A file that is in the folder already, such as one that was staged out of sight."""

    source: str
    name: str


Change = NewFile | Move | str  # a name alone is a file to remove
_Change = TypeVar("_Change", bound=Change)


class _Hasher(io.RawIOBase):
    def __init__(self, algorithm: str, prefix: bytes) -> None:
        self.hasher = hashlib.new(algorithm, prefix, usedforsecurity=False)

    def write(self, data: Any) -> int:
        self.hasher.update(data)
        return memoryview(data).nbytes


def _copy(location: str, target: BinaryIO) -> None:
    file = storage.stat(location)
    if file is None:
        raise NotFoundError(f"{location} disappeared while it was being copied. Run this again.")
    with storage.open_read(file) as source:
        shutil.copyfileobj(source, target, 1 << 22)


def is_marked_with(folder: str, notice: bytes) -> bool:
    """Tell whether the marker has this text. It names the command, so it may never change."""
    try:
        return storage.read_bytes(storage.join(folder, INCOMPLETE), 0, len(notice) + 1) == notice
    except NotFoundError:
        return False


def refuse_foreign(place: str, in_the_way: Iterable[str], ours: Iterable[str] = ()) -> None:
    """Refuse to go on if a file `in_the_way` is not one of `ours`, which tokenmill wrote."""
    if foreign := sorted(set(in_the_way).difference(ours)):
        more = f" and {len(foreign) - 1:,} more" if len(foreign) > 1 else ""
        raise UsageError(
            f"{place} holds {foreign[0]}{more}, which tokenmill did not write and would replace "
            "or read as its own. Move what is in the way, or choose another output."
        )


def under_marker(
    notice: bytes, changes: Iterable[_Change], marked: bool
) -> list[_Change | NewFile | str]:
    """Put `changes` between writing the marker, unless already `marked`, and removing it."""
    marker = [] if marked else [NewFile.of_bytes(INCOMPLETE, notice)]
    return [*marker, *changes, INCOMPLETE]


def mark(folder: str, notice: bytes) -> None:
    """Write the marker now, for work that is done in place long before it is committed."""
    if not is_incomplete(folder):
        storage.write_bytes(storage.join(folder, INCOMPLETE), notice)


def commit(folder: str, notice: bytes, changes: Iterable[Change]) -> None:
    apply(folder, under_marker(notice, changes, is_incomplete(folder)))


def apply(folder: str, changes: Iterable[Change]) -> None:
    """Make the changes in order, each durable before the next begins."""
    for change in changes:
        if isinstance(change, NewFile):
            with storage.atomic_write(storage.join(folder, change.name)) as file:
                change.write(file)
        elif isinstance(change, Move):
            storage.move(storage.join(folder, change.source), storage.join(folder, change.name))
            _remove_empty_parents(folder, change.source)
        else:
            storage.remove(storage.join(folder, change))
            _remove_empty_parents(folder, change)


def _remove_empty_parents(folder: str, name: str) -> None:
    if not storage.is_remote(folder):
        with contextlib.suppress(OSError):  # the first folder that is not empty ends this
            while name := os.path.dirname(name):
                os.rmdir(os.path.join(folder, name))
