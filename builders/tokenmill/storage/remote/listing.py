"""Expand a remote file, folder or glob, listing only the folders that the glob can match.

Where a wildcard matches many folders, one recursive listing replaces a request for each.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from urllib.parse import unquote

from tokenmill.storage.globs import WILDCARD, Glob
from tokenmill.storage.locations import TEMPORARY, File, is_web, join, parent, public
from tokenmill.storage.remote.failures import UnlistableError
from tokenmill.storage.remote.retry import warn_once
from tokenmill.storage.remote.server import server_of

_SEVERAL, _MANY = 8, 100


def _files(folder: str) -> Iterator[tuple[str, File]]:
    entries = server_of(folder).entries(folder, True)
    return ((name, file) for name, file in entries.items() if file)


def _walk(
    folder: str, glob: Glob, entries: Mapping[str, File | None] | None = None
) -> Iterator[tuple[str, File]]:
    if not glob.is_recursive:
        if glob.names and not any(map(glob.finds, glob.names)):  # folders that need no listing
            entries = dict.fromkeys(glob.names)
        elif entries is None:
            entries = server_of(folder).entries(folder, False)
        folders = [name for name, file in entries.items() if not file]
        chosen = [name for name in folders if glob.below(name).goes_deeper]
        if len(chosen) < min(_MANY, max(_SEVERAL, len(folders) / 2)):
            for name, file in entries.items():
                if file and name.startswith(glob.prefixes) and glob.finds(name):
                    yield name, file
            for name in chosen:
                below = _walk(join(folder, name), glob.below(name))
                yield from ((f"{name}/{inner}", file) for inner, file in below)
            return
    yield from ((name, file) for name, file in _files(folder) if glob.finds(name))


def _split(url: str) -> tuple[str, list[str]]:
    """The folder before the first wildcard, and the patterns after it."""
    patterns: list[str] = []
    while WILDCARD.search(public(url).split("/", 3)[-1]) and parent(url) != url:
        name = public(url).rstrip("/").rpartition("/")[2]
        url, patterns = parent(url), [unquote(name) if is_web(url) else name, *patterns]
    return url, [pattern for pattern in patterns if pattern]


def _find(url: str) -> Iterator[tuple[str, File]]:
    server = server_of(url)
    folder, patterns = _split(url)
    if not any("*" in pattern for pattern in patterns) and (file := server.stat(url)):
        return iter([(file.name, file)])
    while patterns:  # a name that exists is not a pattern
        entries = None
        if WILDCARD.search(patterns[0]):
            entries = None if patterns[0] == "**" else server.entries(folder, False)
            if entries is None or patterns[0] not in entries:
                return _walk(folder, Glob.of(patterns), entries)
            if len(patterns) == 1 and (file := entries[patterns[0]]):
                return iter([(patterns[0], file)])
        folder = join(folder, patterns.pop(0))
    return _files(folder)


def list_files(url: str) -> list[File]:
    try:
        found = [(name, file) for name, file in _find(url) if not name.endswith(TEMPORARY)]
    except UnlistableError:
        # As on a web server with no index pages, callers go on to the names that they know.
        # What was listed before the refusal is dropped, since a part must not pass for the whole.
        warn_once(url, "refuses listings (s3:ListBucket), so only files that are named are found")
        return []
    return [dataclasses.replace(file, name=name) for name, file in found]
