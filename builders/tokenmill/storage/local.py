"""Find and read files on a local disk. A listing costs one `stat` a file."""

import contextlib
import os
import stat as modes
from collections.abc import Iterator
from typing import BinaryIO

from tokenmill.errors import NotFoundError, StorageError, UsageError
from tokenmill.storage.globs import WILDCARD, Glob
from tokenmill.storage.locations import TEMPORARY, File, Location

_Folders = set[tuple[int, int]]  # by device and inode


def absolute(location: Location) -> str:
    path = os.fspath(location)
    if os.sep == path[:1] == "/" != path[-1] and not ("//" in path or "/." in path or "\0" in path):
        return path  # as every listed path is, and a dataset may have 100,000
    if path[:7].lower() == "file://":
        from urllib.request import url2pathname

        path = url2pathname(path[7:].removeprefix("localhost"))
    if not path or "\0" in path:
        raise UsageError(f"{path!r} is not a path.")
    return os.path.abspath(os.path.expanduser(path))


def read_error(path: str, error: OSError) -> StorageError:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        return NotFoundError(f"{path} does not exist.")
    if os.path.isdir(path) and not isinstance(error, PermissionError):
        return NotFoundError(f"{path} is a folder, not a file.")
    return StorageError(f"Cannot read {path}: {error.strerror or error}.")


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise read_error(path, error) from error


def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        if getattr(error, "winerror", None) == 123:  # Windows refuses a name with a wildcard
            return None
        raise read_error(path, error) from error


def _file(path: str, name: str, status: os.stat_result) -> File:
    return File(path, name, status.st_size, str(status.st_mtime_ns))


def stat(path: str) -> File | None:
    status = _status(path)
    if status is None or not modes.S_ISREG(status.st_mode):
        return None
    return _file(path, os.path.basename(path), status)


def list_files(path: str) -> list[File]:
    status = _status(path)
    if status is None:
        return _match(path)
    if modes.S_ISDIR(status.st_mode):
        return list(_walk(path, "", {(status.st_dev, status.st_ino)}))
    if not modes.S_ISREG(status.st_mode):
        raise UsageError(
            f"{path} is a pipe or a device, which cannot be reread. Save it to a file."
        )
    return [_file(path, os.path.basename(path), status)]


def _listed(path: str, name: str) -> os.stat_result | None:
    """Stat a name that a listing gave. Refuse a broken link, which may stand for missing data."""
    if name.endswith(TEMPORARY):
        return None
    status = _status(path)
    if status is None and os.path.islink(path) and not name.startswith("."):
        raise _broken_link(path)
    return status


def _broken_link(path: str) -> StorageError:
    return StorageError(
        f"{path} is a link to {os.readlink(path)}, which does not exist. "
        "Restore that, or remove the link."
    )


def _walk(folder: str, prefix: str, above: _Folders) -> Iterator[File]:
    """Follow links, except those that lead back to a folder `above`."""
    with _reading(folder):
        names = os.listdir(folder)
    inside = os.path.join(folder, "")
    for name in names:
        path = inside + name
        if (status := _listed(path, name)) is None:
            continue
        if modes.S_ISREG(status.st_mode):
            yield _file(path, prefix + name, status)
        elif modes.S_ISDIR(status.st_mode) and (key := (status.st_dev, status.st_ino)) not in above:
            is_the_systems = name.startswith(".") or name == "lost+found"
            if not is_the_systems or os.access(path, os.R_OK | os.X_OK):
                yield from _walk(path, f"{prefix}{name}/", above | {key})


def _match(pattern: str) -> list[File]:
    if not WILDCARD.search(pattern):
        return []
    root = os.path.dirname(pattern)
    while not os.path.isdir(root) and root != os.path.dirname(root):
        root = os.path.dirname(root)  # so brackets in a folder that exists are only brackets
    return list(_glob(root, "", Glob.of(pattern[len(root) :].split(os.sep)), set()))


def _glob(folder: str, prefix: str, glob: Glob, above: _Folders) -> Iterator[File]:
    if (here := _status(folder)) is None or not modes.S_ISDIR(here.st_mode):
        return
    if (key := (here.st_dev, here.st_ino)) in above:
        return
    with _reading(folder):
        names = os.listdir(folder) if glob.names is None else glob.names
    for name in names:
        path, rest = os.path.join(folder, name), glob.below(name)
        if rest.is_complete and (status := _listed(path, name)) and modes.S_ISREG(status.st_mode):
            yield _file(path, prefix + name, status)
        elif rest.goes_deeper:
            if glob.names is None and os.path.islink(path) and not os.path.exists(path):
                raise _broken_link(path)
            yield from _glob(path, f"{prefix}{name}/", rest, above | {key})


def read_bytes(path: str, start: int, stop: int | None) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            if start:
                file.seek(min(start, size))
            wanted = max(0, (size if stop is None else min(stop, size)) - start)
            data = file.read(wanted)
            while len(data) < wanted and (more := file.read(wanted - len(data))):
                data += more
            return data
    except OSError as error:
        raise read_error(path, error) from error


def open_read(path: str, start: int) -> BinaryIO:
    try:
        file = open(path, "rb")  # noqa: SIM115 (the caller closes it)
        if start:
            file.seek(start)
        return file
    except OSError as error:
        raise read_error(path, error) from error
