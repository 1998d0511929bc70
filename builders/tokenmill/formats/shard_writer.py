"""Write one shard of ours: the `.bin`, its Megatron `.idx`, its columns' files, and the `.sum`.

Ids pass straight through to the caller's file and are hashed on the way, so memory is the lengths
and the compressed columns alone. With no file, the writer only learns what the shard would be.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tokenmill.errors import UsageError
from tokenmill.formats.manifest import COLUMN_FILES, KEPT, MASK, Shard
from tokenmill.formats.megatron import index_bytes
from tokenmill.formats.protocol import Ids, Offsets
from tokenmill.ragged import Ragged
from tokenmill.storage.checksums import BLOCK, block_sums, digest

MAX_SHARD_DOCUMENTS = 1 << 22


class WrittenShard(NamedTuple):
    shard: Shard  # its entry in the manifest
    files: dict[str, bytes]  # all but the `.bin`, by suffix. The `.sum` comes last.
    lengths: list[int]  # a histogram, as in `Source.lengths`
    columns: list[str]


class _KeptColumns:
    """A shard's Parquet file, compressed in memory as its rows come. Arrow is slow to import."""

    def __init__(self, first: Mapping[str, Any]) -> None:
        import pyarrow as pa

        from tokenmill.formats.column_file import ColumnsWriter

        self._file = pa.BufferOutputStream()
        self._writer = ColumnsWriter(self._file, pa.table(first).schema)

    def add(self, columns: Mapping[str, Any]) -> None:
        import pyarrow as pa

        self._writer.add(pa.table(columns, schema=self._writer.schema))

    def finish(self) -> bytes:
        self._writer.close()
        return bytes(self._file.getvalue())


class ShardWriter:
    """Writes one shard: `write` takes the ids in any pieces, and `describe` their documents."""

    def __init__(
        self, path: str, dtype: DTypeLike, sink: Callable[[memoryview], object] | None = None
    ) -> None:
        self.path, self.dtype, self._sink = path, np.dtype(dtype), sink
        self.tokens = self.documents = self.text_bytes = 0
        self._sums = bytearray()
        self._open_block = b""
        self._lengths: list[Offsets] = []
        self._columns: dict[str, list[NDArray[Any]]] = {}
        self._kept: _KeptColumns | None = None
        self._masks: list[tuple[int, int, NDArray[np.uint8]]] = []  # start, size and bits of each

    def write(self, ids: Ids) -> None:
        """Append and hash `ids`. The caller has checked with `first_outside` that they fit."""
        if not len(ids):
            return
        view = np.ascontiguousarray(ids, self.dtype).data.cast("B")
        if self._sink:
            self._sink(view)
        missing = -len(self._open_block) % BLOCK
        self._open_block += view[:missing]
        if len(self._open_block) % BLOCK == 0:
            whole = missing + (len(view) - missing) // BLOCK * BLOCK
            self._sums += block_sums(self._open_block) + block_sums(view[missing:whole])
            self._open_block = bytes(view[whole:])

    def describe(
        self, lengths: Offsets, columns: Mapping[str, Any] | None = None, text_bytes: int = 0
    ) -> None:
        """Add documents to the index. `text_bytes` is the size of the text that they came from.

        A column of Arrow values goes to the Parquet file. A NumPy one has a file of its own. One
        with a value for each token is the loss mask, which documents may come without.
        """
        start, kept = self.tokens, {}
        self._lengths.append(lengths)
        self.tokens += int(lengths.sum())
        self.documents += len(lengths)
        self.text_bytes += text_bytes
        for name, values in (columns or {}).items():
            if isinstance(values, Ragged):
                if not values.values.all():
                    self._masks.append((start, self.tokens - start, np.packbits(values.values)))
            elif not isinstance(values, np.ndarray):
                kept[name] = values
            elif name in COLUMN_FILES:
                self._columns.setdefault(name, []).append(values)
            else:
                raise UsageError(f"A shard has no place for the column {name!r}.")
        if kept:
            self._kept = self._kept or _KeptColumns(kept)
            self._kept.add(kept)

    def finish(self) -> WrittenShard:
        lengths = np.concatenate(self._lengths)
        files = {".idx": index_bytes(lengths, self.dtype)}
        columns = [name for name in COLUMN_FILES if name in self._columns]
        for name in columns:
            suffix, dtype = COLUMN_FILES[name]
            files[suffix] = np.concatenate(self._columns[name]).astype(dtype).tobytes()
        targets = None
        if self._masks:
            files[MASK], targets = self._mask()
        if self._kept:
            files[KEPT] = self._kept.finish()
        sums = b"".join([self._sums, *map(block_sums, [self._open_block, *files.values()])])
        counts = self.tokens, self.documents, self.text_bytes
        shard = Shard(self.path, *counts, digest(sums), len(files.get(KEPT, b"")), targets)
        histogram = np.bincount(np.frexp(lengths)[1]).tolist()
        return WrittenShard(shard, files | {".sum": sums}, histogram, columns)

    def _mask(self) -> tuple[bytes, int]:
        """Return the bytes of the mask file, and the number of targets that it marks."""
        mask = np.ones(self.tokens, np.uint8)
        for start, size, bits in self._masks:
            mask[start : start + size] = np.unpackbits(bits, count=size)
        return mask.tobytes(), int(np.count_nonzero(mask))


def id_limit(dtype: DTypeLike, vocab_size: int | None) -> int:
    """Return the bound that a shard's ids must be below. Megatron calls four-byte ids int32."""
    return vocab_size or (1 << 16 if np.dtype(dtype).itemsize == 2 else 1 << 31)


def first_outside(ids: Ids, limit: int) -> int | None:
    """Find the place of the first id that is negative, or `limit` or more."""
    negative = ids.dtype.kind == "i" and ids.min(initial=0) < 0
    if negative or int(ids.max(initial=0)) >= limit:
        return int(np.argmax((ids < 0) | (ids >= limit)))
    return None
