"""The operations on a location, each sent to the local disk or to the right kind of server."""

import os
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from tokenmill.errors import UsageError
from tokenmill.storage import checked, disk, local
from tokenmill.storage.blob import Blob, LocalBlob
from tokenmill.storage.cache_options import Cache
from tokenmill.storage.checksums import Sums
from tokenmill.storage.locations import (
    File,
    Location,
    is_hub,
    is_remote,
    is_writable,
    public,
    scheme,
)
from tokenmill.storage.remote.server import Expected, is_offline, server_of
from tokenmill.storage.summed_blob import CheckedBlob, UncheckedBlob

if TYPE_CHECKING:
    from types import ModuleType

_DEFAULT_CACHE = Cache()


def pin(location: Location) -> str:
    """Make a name keep its meaning: an absolute path, or a URL (on the Hub, with its commit)."""
    location = os.fspath(location)
    return server_of(location).pin(location) if is_remote(location) else local.absolute(location)


def stat(location: Location) -> File | None:
    """Describe the file at `location`. Return None only if there certainly is none."""
    location = pin(location)
    return server_of(location).stat(location) if is_remote(location) else local.stat(location)


def list_files(location: Location) -> list[File]:
    """List a file, the files under a folder, or those that a glob matches, in order of name."""
    if is_remote(location := pin(location)):
        from tokenmill.storage.remote import listing

        files = listing.list_files(location)
    else:
        files = local.list_files(location)
    return sorted(files, key=lambda file: file.name)


def _local_path(location: str) -> str | None:
    """Find a pinned file on this disk: its path or, offline, what `hf download` fetched."""
    if is_hub(location) and is_offline():
        from tokenmill.storage.remote import downloaded

        return downloaded.path_of(location)
    return None if is_remote(location) else location


def read_bytes(location: Location, start: int = 0, stop: int | None = None) -> bytes:
    """Read bytes `start` to `stop - 1`, or fewer if the file ends first."""
    if not is_remote(location := pin(location)):
        return local.read_bytes(location, start, stop)
    from tokenmill.storage.remote.download import fetch

    return fetch(Expected(location), start, stop)


def read_cached(
    file: File | Location,
    start: int = 0,
    stop: int | None = None,
    *,
    cache: Cache = _DEFAULT_CACHE,
    check: Callable[[bytes], object] = len,
) -> bytes:
    """Read as `read_bytes` does, with one download between the processes of a machine.

    A `File` is held to its size and version. A bare URL that is in the cache costs a request for
    those, except on the Hub. `check` sees each download, and raises if it is not fit to be kept.
    """
    if isinstance(file, File):
        expected = Expected(file.url, file.size, file.version)
    else:
        expected = Expected(pin(file))
    if path := _local_path(expected.url):
        return local.read_bytes(path, start, stop)
    from tokenmill.storage.remote import blob

    return blob.read_cached(expected, start, stop, cache, check)


def open_read(file: File, start: int = 0, stop: int | None = None) -> BinaryIO:
    """Open a seekable stream at `start`. A remote one downloads ahead, but not past `stop`."""
    if not is_remote(file.url):
        return local.open_read(file.url, start)
    from tokenmill.storage.remote.file import RemoteFile

    return cast(BinaryIO, RemoteFile(file, start, stop))


def will_read(stream: BinaryIO, ranges: Iterable[tuple[int, int]]) -> None:
    """Tell a stream from `open_read` to download ahead in these byte ranges, and no others."""
    if expect := getattr(stream, "expect", None):
        expect(ranges)


def open_blob(
    location: Location,
    size: int,
    *,
    cache: Cache = _DEFAULT_CACHE,
    sums: Sums | None = None,
    version: str = "",
) -> Blob:
    """Open a file of `size` bytes for random access. `version` is the one that a listing gave.

    With `sums`, no block is served before it has passed its checksum.
    """
    if path := _local_path(location := pin(location)):
        if sums is None:
            return LocalBlob(path, size, "" if is_remote(location) else version)
        sums = replace(sums, location=_local_path(sums.location) or sums.location)
        if cache.check:
            return CheckedBlob(path, size, sums, cache)
        return UncheckedBlob(path, size, sums)
    from tokenmill.storage.remote.blob import RemoteBlob

    return RemoteBlob(location, size, cache, sums, version)


def _writable(location: Location) -> str:
    if not is_writable(location):
        way_out = ", then publish it with `tokenmill push`" if is_hub(location) else ""
        raise UsageError(
            f"{public(location)} cannot be written to. Write to a folder or a bucket{way_out}."
        )
    return pin(location)


def _writer(location: str) -> "ModuleType":
    if not is_remote(location):
        return disk
    from tokenmill.storage.remote import buckets, lease

    lease.refuse_if_lost(location)
    return buckets


def atomic_write(
    location: Location, *, more_follow: bool = False
) -> AbstractContextManager[BinaryIO]:
    """Open a file that appears whole and durable when the block ends, or else not at all.

    With `more_follow`, its name becomes durable only with the next ordinary write to its folder.
    """
    location = _writable(location)
    if more_follow and not is_remote(location):
        return disk.atomic_write(location, more_follow)
    return cast(AbstractContextManager[BinaryIO], _writer(location).atomic_write(location))


def write_bytes(location: Location, data: Any, *, more_follow: bool = False) -> None:
    with atomic_write(location, more_follow=more_follow) as file:
        file.write(data)


def remove(location: Location) -> None:
    """Remove one file, if it is there."""
    location = _writable(location)
    _writer(location).remove(location)


def remove_temporaries(folder: Location) -> None:
    """Remove what killed writers left under a folder. Files still being written stay."""
    if not is_remote(folder):
        disk.remove_temporaries(pin(folder))


def move(source: Location, target: Location) -> None:
    source, target = _writable(source), _writable(target)
    if scheme(source) != scheme(target):
        raise UsageError(f"Cannot move {public(source)} to another kind of storage.")
    with checked.following(source, target):
        _writer(target).move(source, target)


def lock(folder: Location) -> AbstractContextManager[None]:
    """Be the only writer of a folder, or raise `UsageError`. A dead holder does not count."""
    if not is_remote(folder := _writable(folder)):
        return disk.lock(folder)
    from tokenmill.storage.remote import lease

    return lease.lock(folder)
