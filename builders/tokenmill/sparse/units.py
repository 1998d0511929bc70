"""Dense files as the input of a build: runs of records that become shards of indices."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xxhash

from tokenmill import storage
from tokenmill.documents.documents import Documents
from tokenmill.errors import UsageError
from tokenmill.formats.protocol import TokenInfo
from tokenmill.formats.rows import RowInput
from tokenmill.sparse.dense import DenseFile
from tokenmill.sparse.files import Named, chain
from tokenmill.sparse.positions import Chain, runs

# Indices are some 300 times smaller than dense records, so a unit this large is a small shard.
UNIT_BYTES = 2 << 30


@dataclass(frozen=True)
class _PositionRange:
    files: Chain  # only those that it touches, to keep it small when pickled
    first: int
    last: int
    size: int
    dtype: np.dtype[Any]

    def read(self) -> Iterator[Documents]:
        for _, positions in runs(self.files, self.first, self.last):
            yield positions.with_ids(positions.content.astype(self.dtype))

    def prefetch(self) -> None:
        pass


def _units(files: Sequence[DenseFile], dtype: np.dtype[Any]) -> Iterator[_PositionRange]:
    record = files[0].record_bytes
    starts = np.cumsum([0, *map(len, files)])
    step = max(1, UNIT_BYTES // record)
    for first in range(0, starts[-1], step):
        last = min(first + step, int(starts[-1]))
        low, high = int(starts.searchsorted(first, "right")) - 1, int(starts.searchsorted(last))
        before = int(starts[low])
        yield _PositionRange(
            Chain(files[low:high]), first - before, last - before, (last - first) * record, dtype
        )


def _content_hash(file: storage.File) -> str:
    """Hash a file's content. A local file's mtime differs by machine, so its bytes are read."""
    if storage.is_remote(file.url):
        return file.version
    hasher = xxhash.xxh3_64()
    buffer = memoryview(bytearray(1 << 20))
    blob = storage.open_blob(file.url, file.size)
    for start in range(0, file.size, len(buffer)):
        piece = buffer[: file.size - start]
        blob.read_into(piece, start)
        hasher.update(piece)
    return hasher.hexdigest()


def row_input(splits: Mapping[str, Named]) -> RowInput:
    """Describe dense files as a build's input. All splits must have the same number of features."""
    dense: dict[str, list[DenseFile]] = {}
    for split, named in splits.items():
        features = chain(named).features
        for name, reader in named:
            if not isinstance(reader, DenseFile):
                raise UsageError(f"{name} is built already. Give build the dense BINPACK files.")
            dense.setdefault(split, []).append(reader)
    dtype = np.dtype(np.uint16 if features <= 1 << 16 else np.uint32)
    content = {split: [_content_hash(d.file) for d in files] for split, files in dense.items()}
    return RowInput(
        name="loaders/binpack",
        identity=xxhash.xxh3_64_hexdigest(ascii(content).encode()),
        info=TokenInfo(dtype, vocab_size=features),
        units={split: {"default": list(_units(files, dtype))} for split, files in dense.items()},
    )
