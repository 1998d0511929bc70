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

# One recursive listing is used for _MANY subfolders, or for _SEVERAL that are half of all.
_SEVERAL, _MANY = 8, 100


def _files(folder: str) -> Iterator[tuple[str, File]]:
    entries = server_of(folder).entries(folder, True)
    return ((name, file) for name, file in entries.items() if file)


def _walk(
    folder: str, glob: Glob, entries: Mapping[str, File | None] | None = None
) -> Iterator[tuple[str, File]]:
    """Yield the files below `folder` that match, by relative name. `entries` saves a listing."""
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
    """Split a URL into the folder before its first wildcard, and the patterns after that."""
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
    except UnlistableError as error:
        if error.folder.rstrip("/") != _split(url)[0].rstrip("/"):
            raise  # the rest of the listing must not pass for the whole
        # As on a web server with no index pages, callers go on to the names that they know.
        if not is_web(url):
            warn_once(url, "refuses listings (s3:ListBucket), so only named files are found")
        return []
    return [dataclasses.replace(file, name=name) for name, file in found]
