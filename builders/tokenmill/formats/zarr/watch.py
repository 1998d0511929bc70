"""Notice that an array was replaced after it was opened.

Chunks are opened one by one, and nothing in one ties it to the others. So the first chunk that was
read stands for the array: after each later read its file is looked at again, and if that has
changed, its bytes are compared. Touching or copying the files is therefore harmless.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

from tokenmill import storage
from tokenmill.errors import DataError
from tokenmill.formats.zarr.metadata import ArrayMetadata
from tokenmill.storage.checksums import digest

_REMOTE_SECONDS = 5.0  # between looks at a server


class _Seen(NamedTuple):
    row: int
    column: int
    digest: str
    file: storage.File


class Watch:
    """Watches one array. It is pickled with it, so a worker knows what its parent saw."""

    def __init__(self, metadata: ArrayMetadata) -> None:
        self._metadata = metadata
        self._seen: _Seen | None = None
        self._pause = _REMOTE_SECONDS if storage.is_remote(metadata.location) else 0
        self._looked_at = 0.0

    def start(self, row: int, column: int, data: bytes) -> None:
        """Remember this chunk if it is the first read. An array on the Hub needs no watching."""
        metadata = self._metadata
        if self._seen or storage.is_hub(metadata.location):
            return
        file = storage.stat(metadata.file.url)
        if file != metadata.file:
            raise self._replaced()
        # A web server's versions are times, so the metadata's will do. A bucket's are hashes.
        if not storage.is_web(metadata.location):
            file = storage.stat(storage.join(metadata.location, metadata.key(row, column)))
        if file is None:
            raise self._replaced()
        self._seen, self._looked_at = _Seen(row, column, digest(data), file), time.time()

    def check(self, fetch: Callable[[int, int], bytes]) -> None:
        if not (seen := self._seen) or abs(time.time() - self._looked_at) < self._pause:
            return
        if (file := storage.stat(seen.file.url)) != seen.file:
            if file is None or digest(fetch(seen.row, seen.column)) != seen.digest:
                raise self._replaced()
            self._seen = seen._replace(file=file)
        self._looked_at = time.time()

    def _replaced(self) -> DataError:
        return DataError(
            f"{storage.shown(self._metadata.location)} was replaced or removed after it was "
            "opened. Open it again, or put the earlier array back."
        )
