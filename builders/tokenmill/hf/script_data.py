"""Notice when the local data of a plain loading script changes, so that it is prepared again.

`datasets` files a prepared copy under the script and its arguments alone. A script names its data
only when it runs, so each run records the local paths that it used, with their sizes and times.
The next load looks at those paths again. If any has changed, the data gets a new edition, and the
edition is part of the name that the copy is filed under.
"""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tokenmill import storage
from tokenmill.storage.checksums import digest

_NOT_DATA = (".py", ".pyc", ".lock")


def stamp(paths: Iterable[str], cache: str) -> str:
    """Hash the names, sizes and times of the files at these paths, less code and the cache."""
    files = []
    for path in paths:
        outside = not path.startswith(cache)  # data that was put in the cache folder counts
        for file in storage.list_files(path) if os.path.exists(path) else ():
            if not (outside and file.url.startswith(cache)) and not file.url.endswith(_NOT_DATA):
                files.append((file.url, file.size, file.version))
    return digest(json.dumps(files).encode())


@dataclass(frozen=True)
class UsedPaths:
    """The record of the local paths that one script used with one set of arguments."""

    cache: str  # the root of the prepared copies, ending in a slash
    key: str

    @property
    def _file(self) -> str:
        return os.path.join(self.cache, "tokenmill", f"script-{self.key}.json")

    def _read(self) -> dict[str, Any]:
        if not os.path.exists(self._file):
            return {"edition": "", "paths": [], "stamp": stamp([], self.cache)}
        record: dict[str, Any] = json.loads(storage.read_bytes(self._file))
        return record

    def edition(self) -> str:
        """Return a name that stays the same until one of the recorded paths changes."""
        record = self._read()
        now = stamp(record["paths"], self.cache)
        return str(record["edition"]) if now == record["stamp"] else now

    def record(self, edition: str, named: Any) -> None:
        """Record the local paths in `named`, which are nested lists and dicts of anything."""
        found = (os.path.abspath(path) for path in _paths(named) if not storage.is_remote(path))
        paths = {path for path in found if not path.startswith(self.cache)}
        # A stream names no file inside an archive and a prepared copy does, so both are kept.
        kept = sorted({*filter(os.path.exists, paths), *self._read()["paths"]})
        record = {"edition": edition, "paths": kept, "stamp": stamp(kept, self.cache)}
        storage.write_bytes(self._file, json.dumps(record).encode())


def _paths(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for inner in value:
            yield from _paths(inner)
    elif isinstance(value, str | os.PathLike):
        path = os.fspath(value)
        if os.path.isabs(path) or os.path.isfile(
            path
        ):  # "train" is more often a word than a folder
            yield path
