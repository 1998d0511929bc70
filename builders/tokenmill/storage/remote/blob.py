"""Random access to a remote file, a MiB block at a time, through the disk cache.

Missing blocks are fetched side by side, neighbours in one request. A block is checked against the
`.sum` file before it is served or stored. Whoever fetches a block claims it in the cache first, so
that the ranks of a machine download it once between them.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

from tokenmill.errors import DataError, NotFoundError
from tokenmill.storage import pool
from tokenmill.storage.blob import check_range
from tokenmill.storage.cache_options import Cache
from tokenmill.storage.checksums import BLOCK, ENTRY, Sums, block_sums, digest
from tokenmill.storage.locations import is_hub, shown
from tokenmill.storage.read_ahead import bytes_ahead
from tokenmill.storage.remote.cache import BlockCache, make_key, turns
from tokenmill.storage.remote.download import chunks, fetch, fetch_and_describe
from tokenmill.storage.remote.retry import mark_reached
from tokenmill.storage.remote.server import Expected, server_of

if TYPE_CHECKING:
    from numpy.typing import NDArray

_BLOCKS_A_REQUEST = 4
_CONNECTIONS = 12
_TRIES = 3

_Part = tuple[memoryview, int]  # where bytes go, and their offset in the block


def _spans(blocks: Iterable[int]) -> Iterator[range]:
    """Group neighbouring blocks into the ranges that one request each will fetch."""
    span = range(0)
    for block in sorted(blocks):
        if span and block == span.stop and len(span) < _BLOCKS_A_REQUEST:
            span = range(span.start, block + 1)
        else:
            yield from [span] if span else []
            span = range(block, block + 1)
    yield from [span] if span else []


def _key_of(file: Expected) -> str | None:
    """Make the cache key of a file's content, or return None if the file has no known version."""
    if is_hub(file.url):  # whose URLs hold a commit
        return make_key(file.url)
    return make_key(file.url, file.size, file.version) if file.version else None


def _described(url: str) -> Expected:
    if (file := server_of(url).stat(url)) is None:
        raise NotFoundError(f"{shown(url)} does not exist.")
    return Expected(url, file.size, file.version)


def read_cached(
    file: Expected, start: int, stop: int | None, cache: Cache, check: Callable[[bytes], object]
) -> bytes:
    """Read a range through the cache, as one entry, so that no whole blocks are downloaded."""
    if file.size is None and not is_hub(file.url):
        # Its version is unknown, so the entry is found by URL, and begins with the content's key.
        downloaded: list[bytes] = []

        def first_download() -> bytes:
            data, found = fetch_and_describe(file.url, start, stop)
            check(data)
            downloaded.append(data)
            return (_key_of(found) or "").encode() + b" " + data

        entry = BlockCache(cache).shared(make_key(file.url, start, stop), first_download)
        if downloaded:
            return downloaded[0]
        saved_key, _, saved = entry.partition(b" ")
        if saved_key and saved_key.decode() == _key_of(file := _described(file.url)):
            return saved

    def download() -> bytes:
        check(data := fetch(file, start, stop))
        return data

    if (key := _key_of(file)) is None:
        return download()
    return BlockCache(cache).shared(make_key(key, start, stop), download)


class RemoteBlob:
    """A `Blob` on a server."""

    def __init__(
        self, url: str, size: int, cache: Cache, sums: Sums | None, version: str, opening: str = ""
    ) -> None:
        self.url, self.size = url, size
        self._options, self._sums, self._version = cache, sums, version
        self._opening = opening or os.urandom(16).hex()  # stands in for a version that is unknown
        self._entries: bytes | None = None
        self._prefix: str | None = None
        self._in_sequence = (0, 0)  # the start and stop of the latest reads that adjoin
        self._lazy_cache: BlockCache | None = None  # a dataset may have 100,000 unread shards

    @property
    def _cache(self) -> BlockCache:
        self._lazy_cache = self._lazy_cache or BlockCache(self._options)
        return self._lazy_cache

    def __reduce__(self) -> tuple[Any, ...]:
        state = self.url, self.size, self._options, self._sums, self._version, self._opening
        return RemoteBlob, state

    def _identify(self) -> str:
        """Make a cache key that changes with the file's content, so no stale block is found."""
        server_of(self.url)  # imported here, not by a dozen threads at once
        mark_reached(self.url)
        if self._sums:
            return make_key(self._sums.checksum, self._sums.first, self.size)
        if not (self._version or is_hub(self.url)):
            self._version = _described(self.url).version
        return _key_of(Expected(self.url, self.size, self._version)) or self._opening

    def _key(self, block: int) -> str:
        self._prefix = self._prefix or self._identify()
        return make_key(self._prefix, self.size, block)

    def _load_sums(self, sums: Sums, cancel: threading.Event | None) -> bytes:
        def download() -> bytes:
            if self._entries:  # another thread fetched them, and the cache had no room
                return self._entries
            for _ in range(_TRIES):
                data = fetch(Expected(server_of(sums.location).pin(sums.location)), cancel=cancel)
                if digest(data) == sums.checksum:
                    return data
            raise DataError(
                f"{shown(sums.location)} does not match its checksum in the manifest. "
                "It is damaged, or the dataset was replaced: open it again, or upload it again."
            )

        return self._cache.shared(make_key("sums", sums.checksum), download, cancel)

    def _is_sound(self, block: int, data: bytes) -> bool:
        if not (self._sums and self._entries):
            return not self._sums
        at = (self._sums.first + block) * ENTRY
        return block_sums(data) == self._entries[at : at + ENTRY]

    def _download(self, span: range, cancel: threading.Event | None) -> Iterator[tuple[int, bytes]]:
        expected = Expected(self.url, self.size, "" if self._sums else self._version)
        if self._sums and not self._entries:
            self._entries = self._load_sums(self._sums, cancel)
        stream = chunks(expected, span.start * BLOCK, min(span.stop * BLOCK, self.size), cancel)
        with contextlib.closing(stream):
            data = b""
            for block in span:
                start, stop = block * BLOCK, min((block + 1) * BLOCK, self.size)
                while len(data) < stop - start:
                    data += next(stream)
                whole, data = data[: stop - start], data[stop - start :]
                tries = 1
                while not self._is_sound(block, whole):
                    if tries == _TRIES:
                        raise DataError(
                            f"{shown(self.url)} fails its checksum in bytes {start:,} to {stop:,}, "
                            f"{tries} times over. The copy on the server is damaged, or was "
                            "replaced: upload it again."
                        )
                    whole, tries = fetch(expected, start, stop, cancel), tries + 1
                yield block, whole

    def _fetch_unclaimed(
        self,
        blocks: Iterable[int],
        is_cached: Callable[[int], bool],
        deliver: Callable[[int, bytes], object],
        cancel: threading.Event | None = None,
        overdue: bool = False,
    ) -> list[int]:
        """Fetch the blocks that nobody else is fetching, and return the others."""
        claims, others = {}, []
        with contextlib.ExitStack() as held:
            for block in blocks:
                claim = held.enter_context(contextlib.ExitStack())
                is_ours = self._cache.claim(self._key(block), claim) or overdue
                if is_cached(block):
                    claim.close()
                elif is_ours:
                    claims[block] = claim
                else:
                    others.append(block)
            for span in _spans(claims):
                for block, data in self._download(span, cancel):
                    self._cache.store(self._key(block), data)
                    claims[block].close()
                    deliver(block, data)
        return others

    def _from_cache(self, block: int, parts: list[_Part]) -> bool:
        key = self._key(block)
        for out, start in parts:
            if (data := self._cache.read(key, start, start + len(out))) is None:
                return False
            out[:] = data
        return True

    def _fill(self, reads: Iterable[tuple[memoryview, int]]) -> None:
        parts: dict[int, list[_Part]] = {}
        for out, offset in reads:
            check_range(self.url, self.size, offset, len(out))
            while out:
                block, start = divmod(offset, BLOCK)
                parts.setdefault(block, []).append((out[: BLOCK - start], start))
                out, offset = out[BLOCK - start :], (block + 1) * BLOCK

        def is_cached(block: int) -> bool:
            return self._from_cache(block, parts[block])

        def deliver(block: int, data: bytes) -> None:
            for out, start in parts[block]:
                out[:] = data[start : start + len(out)]

        def obtain(blocks: Iterable[int]) -> None:
            for overdue in turns(cancel):
                blocks = self._fetch_unclaimed(blocks, is_cached, deliver, cancel, overdue)
                if not blocks:
                    return

        if missing := [block for block in parts if not is_cached(block)]:
            cancel = threading.Event()
            pool.each(obtain, _spans(missing), _CONNECTIONS, cancel)

    def _follow(self, start: int, stop: int) -> None:
        """Fetch ahead of a reader that seems to go straight on."""
        first, last = self._in_sequence
        if not first <= start <= last < stop:
            first = last = start
        self._in_sequence = first, stop
        if last - first >= BLOCK and last // BLOCK != stop // BLOCK:
            self.prefetch(stop, bytes_ahead(stop - first, self._cache.limit, guessed=True))

    def read_into(self, buffer: Any, offset: int) -> None:
        view, offset = memoryview(buffer), int(offset)
        if view.nbytes:
            self._fill([(view.cast("B"), offset)])
            self._follow(offset, offset + view.nbytes)

    def read(self, offset: int, size: int) -> bytes:
        check_range(self.url, self.size, offset, size)
        buffer = bytearray(size)
        self.read_into(buffer, offset)
        return bytes(buffer)

    def gather(self, offsets: "NDArray[Any] | list[int]", out: "NDArray[Any]") -> None:
        if out.size:
            view = out.data.cast("B")
            width = len(view) // len(out)
            rows = (view[at : at + width] for at in range(0, len(view), width))
            self._fill(zip(rows, map(int, offsets), strict=True))

    def prefetch(self, offset: int, size: int) -> None:
        offset = max(0, int(offset))
        stop = min(self.size, offset + min(int(size), self._cache.limit // 2))
        if offset >= stop:
            return

        def is_cached(block: int) -> bool:
            return self._cache.touch(self._key(block))

        blocks: Iterable[int] = range(offset // BLOCK, (stop - 1) // BLOCK + 1)
        if self._prefix or self._sums or self._version:  # else naming a block takes a request
            blocks = [block for block in blocks if not is_cached(block)]
        for span in _spans(blocks):
            job = functools.partial(self._fetch_unclaimed, span, is_cached, lambda *_: None)
            pool.hint(job, (self.url, span), urgent=stop - offset <= BLOCK)
