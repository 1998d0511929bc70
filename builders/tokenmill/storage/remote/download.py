"""Fetch one range of a remote file, and resume at the same byte after each failure."""

import threading
from collections.abc import Generator
from concurrent.futures import CancelledError

from tokenmill.errors import DataError, StorageError
from tokenmill.storage.locations import shown
from tokenmill.storage.remote.retry import Transient, retrying, warn_once
from tokenmill.storage.remote.server import Body, Expected, server_of

_CHUNK = 1 << 20
_LONGEST_SKIP = 256 << 20  # without ranges, every read starts from byte 0 again


class _RangeFetch:
    """Tracks how far a range has come, so that a new connection can go on from there."""

    def __init__(self, expected: Expected, start: int, stop: int | None) -> None:
        self.expected, self.position, self.stop = expected, start, stop
        self.body: Body | None = None

    @property
    def left(self) -> int | None:
        ends = [end for end in (self.stop, self.expected.size) if end is not None]
        return max(0, min(ends) - self.position) if ends else None

    def close(self) -> None:
        if self.body:
            self.body.close()
            self.body = None

    def _connect(self) -> Body:
        expected, name = self.expected, shown(self.expected.url)
        body = self.body = server_of(expected.url).get(expected, self.position, self.stop)
        if None not in (expected.size, body.size) and expected.size != body.size:
            raise DataError(
                f"{name} is {body.size:,} bytes, but should be {expected.size:,}. "
                "It was changed, or its upload was cut short: check it, then start again."
            )
        if expected.version and body.version and expected.version != body.version:
            raise DataError(
                f"{name} changed while it was being read. Start again once it is still."
            )
        size = body.size if expected.size is None else expected.size
        self.expected = Expected(expected.url, size, expected.version or body.version)
        if (skip := self.position - body.start) and self.left != 0:
            if skip > _LONGEST_SKIP:
                raise StorageError(
                    f"The server of {name} ignores Range requests, so byte {self.position:,} is "
                    "out of reach. Download the file, or use a server that supports them."
                )
            warn_once(expected.url, "ignores Range requests, so reading from it is slower")
            while skip and (skipped := body.read(min(skip, _CHUNK))):
                skip -= len(skipped)
        return body

    def attempt(self) -> bytes:
        try:
            body = self.body or self._connect()
            left = self.left
            chunk = body.read(min(left or _CHUNK, _CHUNK)) if left != 0 else b""
            if left and not chunk and self.expected.size is not None:
                raise Transient(f"the reply ended early, at byte {self.position:,}")
        except Transient:
            self.close()
            raise
        self.position += len(chunk)
        return chunk

    def chunks(self, cancel: threading.Event | None) -> Generator[bytes, None, None]:
        try:
            while self.left != 0:
                if cancel and cancel.is_set():
                    raise CancelledError
                if not (chunk := retrying(self.expected.url, self.attempt, cancel=cancel)):
                    return
                yield chunk
        finally:
            self.close()


def chunks(
    expected: Expected, start: int, stop: int | None, cancel: threading.Event | None = None
) -> Generator[bytes, None, None]:
    """Yield the bytes of a range, which is clipped at the end of the file."""
    return _RangeFetch(expected, start, stop).chunks(cancel)


def fetch(
    expected: Expected,
    start: int = 0,
    stop: int | None = None,
    cancel: threading.Event | None = None,
) -> bytes:
    return b"".join(chunks(expected, start, stop, cancel))


def fetch_and_describe(url: str, start: int, stop: int | None) -> tuple[bytes, Expected]:
    """Fetch a range, and return it with the file's size and version as the server stated them."""
    download = _RangeFetch(Expected(url), start, stop)
    return b"".join(download.chunks(None)), download.expected
