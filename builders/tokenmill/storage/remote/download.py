"""Fetch one range of a remote file, exactly, resuming at the byte after each failure."""

import threading
from collections.abc import Generator
from concurrent.futures import CancelledError

from tokenmill.errors import DataError, StorageError
from tokenmill.storage.remote.retry import Transient, retrying, shown, warn_once
from tokenmill.storage.remote.server import Body, Target, server_of

_CHUNK = 1 << 20
_LONGEST_SKIP = 256 << 20  # without ranges, every read starts from byte 0 again


class _Download:
    def __init__(self, target: Target, start: int, stop: int | None) -> None:
        self.target, self.position, self.stop = target, start, stop
        self.body: Body | None = None

    @property
    def left(self) -> int | None:
        ends = [end for end in (self.stop, self.target.size) if end is not None]
        return max(0, min(ends) - self.position) if ends else None

    def close(self) -> None:
        if self.body:
            self.body.close()
            self.body = None

    def _connect(self) -> Body:
        target, name = self.target, shown(self.target.url)
        body = self.body = server_of(target.url).get(target, self.position, self.stop)
        if None not in (target.size, body.size) and target.size != body.size:
            raise DataError(
                f"{name} is {body.size:,} bytes, but should be {target.size:,}. "
                "It was changed, or its upload was cut short: check it, then start again."
            )
        if target.version and body.version and target.version != body.version:
            raise DataError(
                f"{name} changed while it was being read. Start again once it is still."
            )
        size = body.size if target.size is None else target.size
        self.target = Target(target.url, size, target.version or body.version)
        if (skip := self.position - body.start) and self.left != 0:
            if skip > _LONGEST_SKIP:
                raise StorageError(
                    f"The server of {name} ignores Range requests, so byte {self.position:,} is "
                    "out of reach. Download the file, or use a server that supports them."
                )
            warn_once(target.url, "ignores Range requests, so reading from it is slower")
            while skip and (skipped := body.read(min(skip, _CHUNK))):
                skip -= len(skipped)
        return body

    def attempt(self) -> bytes:
        try:
            body = self.body or self._connect()
            left = self.left
            chunk = body.read(min(left or _CHUNK, _CHUNK)) if left != 0 else b""
            if left and not chunk and self.target.size is not None:
                raise Transient(f"the reply ended early, at byte {self.position:,}")
        except Transient:
            self.close()
            raise
        self.position += len(chunk)
        return chunk


def chunks(
    target: Target, start: int, stop: int | None, cancel: threading.Event | None = None
) -> Generator[bytes, None, None]:
    """The range, clipped at the end of the file."""
    download = _Download(target, start, stop)
    try:
        while download.left != 0:
            if cancel and cancel.is_set():
                raise CancelledError
            if not (chunk := retrying(target.url, download.attempt, cancel=cancel)):
                return
            yield chunk
    finally:
        download.close()


def fetch(
    target: Target, start: int = 0, stop: int | None = None, cancel: threading.Event | None = None
) -> bytes:
    return b"".join(chunks(target, start, stop, cancel))
