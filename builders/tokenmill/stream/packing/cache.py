"""Work on a source's documents that is done once, and kept as a file in the cache folder.

Of the ranks that share the folder, the first does the work while the others wait for it. The file
is a body of 32-bit words that is read where it lies, and then a summary that is read whole. It only
saves time: one that is found damaged or missing, even in the middle of a run, is made again.
"""

import contextlib
import functools
import struct
import tempfile
import time
from collections.abc import Callable
from typing import BinaryIO, TypeVar

import numpy as np

from tokenmill import storage
from tokenmill.errors import DataError, NotFoundError, StorageError, UsageError
from tokenmill.formats.flat import FlatTokens
from tokenmill.formats.protocol import TokenInfo, Tokens
from tokenmill.report import log
from tokenmill.storage.checksums import digest
from tokenmill.stream.packing.pieces import Numbers

T = TypeVar("T")

WORD = np.dtype("<u4")

_VERSION = 1
_FOOTER = struct.Struct("<Q16s")  # the bytes of the body, and a checksum of that and the summary
_POLL_SECONDS = 0.1


class DurableCache(storage.Cache):
    """A cache for work that is done only to be kept, so a temporary folder is no substitute."""


class SavedWork:
    """The kept result of `write`, which writes the body to a file and returns the summary.

    `purpose` names the work, with every option that decides its result. Nothing in the file's name
    says where the data lies, so a folder that was filled on one machine serves on another.
    """

    def __init__(
        self,
        tokens: Tokens,
        purpose: str,
        cache: storage.Cache,
        write: Callable[[BinaryIO], Numbers],
    ) -> None:
        key = f"{_VERSION} {purpose} {tokens.identity()} {len(tokens)} {tokens.backing().version}"
        self._key, self._write = digest(key.encode()), write
        self._folder = storage.join(cache.folder(), "packings", self._key)
        self._must_keep = isinstance(cache, DurableCache)
        self._version = ""  # of the file that is open
        self.summary, self._words = self._open() or self._make()

    def read(self, parse: Callable[[Tokens], T]) -> T:
        """Run `parse` on the body. If it raises `DataError`, make the file again and retry once."""
        version = self._version
        try:
            return parse(self._words)
        except (DataError, NotFoundError):
            summary, words = self._make(unusable=version)
        if not np.array_equal(summary, self.summary):
            raise DataError(
                "The documents of a source have changed since the stream was made. "
                "Check the data, and make the stream again."
            )
        self._words = words
        return parse(words)

    @property
    def _path(self) -> str:
        return storage.join(self._folder, "table")

    def _checksum(self, body_bytes: int, summary: bytes) -> bytes:
        return digest(f"{self._key} {body_bytes} ".encode() + summary).encode()

    def _open(self, unusable: str = "") -> tuple[Numbers, Tokens] | None:
        """Open the summary and the body, if there is a whole file not of version `unusable`."""
        try:
            file = storage.stat(self._path)
            if file is None or file.size < _FOOTER.size or file.version == unusable:
                return None
            end = file.size - _FOOTER.size
            body_bytes, checksum = _FOOTER.unpack(storage.read_bytes(file.url, end))
            if body_bytes > end or (body_bytes == 0 and checksum == bytes(16)):
                return None
            summary = storage.read_bytes(file.url, body_bytes, end)
        except (StorageError, struct.error):  # it was replaced just now, or is not ours to read
            return None
        if checksum != self._checksum(body_bytes, summary):
            return None
        self._version = file.version
        blob = storage.open_blob(file.url, file.size, version=file.version)
        words = FlatTokens(blob, TokenInfo(WORD), name=file.url, length=body_bytes // WORD.itemsize)
        return np.frombuffer(summary, "<i8"), words

    def _make(self, unusable: str = "") -> tuple[Numbers, Tokens]:
        with self._lock():
            if found := self._open(unusable):
                return found
            if unusable:
                log.warning("%s is damaged or gone, so it is being made again.", self._path)
            else:
                log.info("Indexing documents, once. The result is kept in %s.", self._folder)
            with storage.atomic_write(self._path) as file:
                summary = self._write(file).astype("<i8").tobytes()
                body_bytes = file.tell()
                file.write(summary + _FOOTER.pack(body_bytes, self._checksum(body_bytes, summary)))
            if found := self._open():
                return found
        raise StorageError(f"{self._path} cannot be read back. Pass another cache_dir.")

    def _lock(self) -> contextlib.ExitStack:
        """Wait until no other process is working in the folder."""
        held, announced = contextlib.ExitStack(), False
        while True:
            try:
                held.enter_context(storage.lock(self._folder))
                return held
            except UsageError:
                if not announced:
                    log.info("Waiting for another process to finish %s.", self._path)
                announced = True
                time.sleep(_POLL_SECONDS)
            except StorageError as error:
                if self._must_keep:
                    raise StorageError(
                        f"The packing cannot be saved. {error} Pass a --cache-dir that can be "
                        "written to."
                    ) from None
                spare = storage.join(_temporary_folder().name, self._key)
                if spare == self._folder:
                    raise
                log.warning(
                    "%s cannot be written to, so every start will index the documents again. "
                    "Pass a cache_dir that can be.",
                    self._folder,
                )
                self._folder = spare


@functools.cache
def _temporary_folder() -> "tempfile.TemporaryDirectory[str]":
    """Make the folder that stands in for an unwritable cache until the process ends."""
    return tempfile.TemporaryDirectory(prefix="tokenmill-")
