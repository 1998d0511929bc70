"""Fetch the chunks of one array, check them, and decode them with `numcodecs`.

The `zarr` library reads a missing chunk as zeros, lets Blosc read past the end of a cut one, and
gives a codec as much memory as it asks for. Here a chunk must be present, as long as its header
says, and no larger decoded than the metadata allows. Whether a chunk is in its shard shows only in
the shard's table, so the store reads that too.
"""

import struct
import threading
import zlib
from collections import OrderedDict
from collections.abc import Callable
from functools import partial

import numcodecs
import numpy as np
from numpy.typing import NDArray

from tokenmill import storage
from tokenmill.errors import DataError, NotFoundError
from tokenmill.formats.protocol import Ids
from tokenmill.formats.zarr.metadata import ArrayMetadata, MissingChunkError
from tokenmill.formats.zarr.watch import Watch
from tokenmill.storage import shown
from tokenmill.storage.checksums import digest

_BLOSC = struct.Struct("<4xI4xI")  # decoded size, stored size
_DEFLATE = {"gzip": 31, "zlib": 15}  # the window bits that select each wrapper
_ABSENT = 2**64 - 1
_TABLES_KEPT = 256
_DAMAGE = (RuntimeError, ValueError, struct.error, zlib.error)

Check = Callable[[bytes], object]  # it sees each download, and raises if that must not be cached
_Table = tuple[storage.File, NDArray[np.uint64]]  # a shard, and each chunk's offset and size in it


class CheckedStore:
    """The chunks of one array, for one process."""

    def __init__(self, metadata: ArrayMetadata, cache: storage.Cache, watch: Watch) -> None:
        self._metadata, self._cache, self._watch = metadata, cache, watch
        self._held: dict[tuple[int, int], bytes] = {}
        self._tables: OrderedDict[str, _Table] = OrderedDict()
        self._table_locks = [threading.Lock() for _ in range(16)]

    def name(self, row: int, column: int) -> str:
        metadata = self._metadata
        file = shown(storage.join(metadata.location, metadata.key(row, column)))
        return f"{file} (its chunk {row}, {column})" if metadata.sharding else file

    def read(self, row: int, column: int, use: Callable[[Ids], object]) -> None:
        """Call `use` with the whole chunk, padding included.

        A download is kept in the disk cache only if it decodes and `use` does not raise, so that a
        fault on the way is not there to stay.
        """
        used = False

        def decode(data: bytes) -> None:
            nonlocal used
            use(self._decoded(data, row, column))
            used = True

        data = self._held.pop((row, column), None) or self._watched(row, column, decode)
        if not used:
            decode(data)

    def digest(self, row: int, column: int, check: Callable[[Ids], object]) -> str:
        """Hash a chunk as stored. A fresh download is also decoded, and shown to `check`.

        The bytes wait for `read`, so that the two make one request.
        """
        data = self._watched(row, column, lambda data: check(self._decoded(data, row, column)))
        self._held[row, column] = data
        return digest(data)

    def _watched(self, row: int, column: int, check: Check) -> bytes:
        """Fetch a chunk as stored, and raise if the array has been replaced since it opened."""
        try:
            data = self._fetch(row, column, check)
        except MissingChunkError:
            self._watch.check(self._fetch_afresh)
            raise
        self._watch.start(row, column, data)
        self._watch.check(self._fetch_afresh)
        return data

    def _fetch_afresh(self, row: int, column: int) -> bytes:
        self._tables.clear()
        return self._fetch(row, column, len)

    def _decoded(self, data: bytes, row: int, column: int) -> Ids:
        metadata, size = self._metadata, self._metadata.chunk_bytes
        try:
            for place, codec in reversed(list(enumerate(metadata.codecs))):
                data = _undo(codec, data, _room(size, place))
            if len(data) != size:
                raise ValueError(f"it holds {len(data):,} bytes, not {size:,}")
        except _DAMAGE as error:
            raise self._damaged(row, column, str(error)) from None
        ids: Ids = np.frombuffer(data, metadata.dtype)
        return ids.reshape(metadata.chunk, order="F" if metadata.by_column else "C")

    def _fetch(self, row: int, column: int, check: Check) -> bytes:
        metadata = self._metadata
        file = storage.join(metadata.location, metadata.key(row, column))
        limit = _room(metadata.chunk_bytes, len(metadata.codecs))
        try:
            if not metadata.sharding:
                return storage.read_cached(file, 0, limit + 1, cache=self._cache, check=check)
            down, across = metadata.per_file
            shard, table = self._table(file, row, column)
            start, size = table[row % down, column % across].tolist()
        except NotFoundError:
            start = size = _ABSENT
        if start == size == _ABSENT:
            raise MissingChunkError(
                f"The chunk {self.name(row, column)} is missing. If this is a partial copy, pass "
                "partial=True (--partial) to use its complete row blocks; else fetch the chunk."
            )
        if size > limit or start + size > shard.size:
            raise self._damaged(row, column, "its shard's table places it outside the file")
        return storage.read_cached(shard, start, start + size, cache=self._cache, check=check)

    def _table(self, file: str, row: int, column: int) -> _Table:
        sharding, (down, across) = self._metadata.sharding, self._metadata.per_file
        with self._table_locks[hash(file) % len(self._table_locks)]:
            if (known := self._tables.get(file)) is not None:
                return known
            has_checksum = len(sharding.index_codecs) > 1
            size = 16 * down * across + (4 if has_checksum else 0)
            if (found := storage.stat(file)) is None:
                raise NotFoundError(file)
            try:
                if found.size < size:
                    raise ValueError("it is cut short")
                first = sharding.to_dict()["configuration"]["index_location"] == "start"
                start = 0 if first else found.size - size
                unwrap = partial(_undo, "crc32c", limit=size) if has_checksum else bytes
                data = storage.read_cached(
                    found, start, start + size, cache=self._cache, check=unwrap
                )
                table = np.frombuffer(unwrap(data), "<u8").reshape(down, across, 2)
            except _DAMAGE as error:
                raise self._damaged(row, column, f"its shard's table is wrong ({error})") from None
            self._tables[file] = found, table
            if len(self._tables) > _TABLES_KEPT:
                self._tables.popitem(last=False)
            return found, table

    def _damaged(self, row: int, column: int, cause: str) -> DataError:
        return DataError(f"The chunk {self.name(row, column)} is damaged: {cause}. Fetch it again.")


def _room(size: int, codecs: int) -> int:
    """Return the most that `size` bytes can grow to under so many codecs."""
    return size + codecs * (size // 32 + 4096)


def _undo(codec: str, data: bytes, limit: int) -> bytes:
    """Undo one codec, taking no more than `limit` bytes of memory for the result."""
    if codec not in _DEFLATE:
        _refuse_oversize(codec, data, limit)
        return bytes(numcodecs.get_codec({"id": codec}).decode(data))
    stream = zlib.decompressobj(_DEFLATE[codec])
    out = stream.decompress(data, limit + 1)
    if not stream.eof or stream.unused_data:
        raise ValueError(f"it is not one whole {codec} stream of the chunk's size")
    return out


def _refuse_oversize(codec: str, data: bytes, limit: int) -> None:
    """Refuse `data` if its header is wrong, or says that it decodes to over `limit` bytes."""
    if codec == "blosc":
        if len(data) < _BLOSC.size:
            raise ValueError(f"it is {len(data)} bytes, less than a blosc header")
        size, stored = _BLOSC.unpack_from(data)
        if stored != len(data):
            raise ValueError(f"it is {len(data):,} bytes, but its blosc header says {stored:,}")
    elif codec == "zstd":
        size = _zstd_size(data, limit)
    else:
        size = struct.unpack_from("<I", data)[0] if codec == "lz4" else len(data) - 4
    if size > limit:
        raise ValueError(f"it claims to hold {size:,} bytes, more than a chunk")


def _zstd_size(data: bytes, limit: int) -> int:
    """Return the decoded size of one zstd frame, and refuse `data` if anything follows it."""
    import zstandard

    try:
        end, last = zstandard.frame_header_size(data), False
        while not last and end < len(data):
            block = int.from_bytes(data[end : end + 3], "little")
            last, repeats_a_byte = bool(block & 1), (block >> 1) & 3 == 1
            end += 3 + (1 if repeats_a_byte else block >> 3)
        if zstandard.get_frame_parameters(data).has_checksum:
            end += 4
        if end != len(data):
            raise ValueError("it is not one whole zstd frame")
        size = zstandard.frame_content_size(data)
        return size if size >= 0 else len(zstandard.ZstdDecompressor().decompress(data, limit))
    except zstandard.ZstdError as error:
        raise ValueError(str(error)) from None
