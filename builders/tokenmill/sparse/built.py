"""Read positions from a built dataset: a document of indices each, with a target beside it.

A run of positions is a few contiguous reads. For shuffled access, data that fits in `CACHE_BYTES`
is loaded once. Larger data is cached by block when a batch stays within few blocks, and otherwise
costs four small reads a position. Memory never depends on the size of the data.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tokenmill.documents.documents import Documents
from tokenmill.errors import DataError
from tokenmill.formats.built import BuiltSource, read_column
from tokenmill.formats.concat import Concat
from tokenmill.formats.flat import FlatTokens
from tokenmill.formats.manifest import COLUMN_FILES, TARGET
from tokenmill.formats.megatron import HEADER
from tokenmill.formats.protocol import Ids, Offsets, TokenInfo
from tokenmill.sparse.positions import PositionSource, make_positions, take_grouped

CACHE_BYTES = 256 << 20
BLOCK_ROWS = 4096  # also what a block shuffle moves, so saved states depend on it

_BYTES_BESIDE_A_POSITION = 20  # its start, length and target


class BuiltPositions(PositionSource):
    def __init__(self, source: BuiltSource, name: str) -> None:
        self.features = source.vocab_size or 0
        self._source, self._name = source, name
        self._count = source.num_documents or 0
        size = len(source) * source.dtype.itemsize + self._count * _BYTES_BESIDE_A_POSITION
        self._fits = size <= CACHE_BYTES
        self._block_rows = self._count if self._fits else BLOCK_ROWS
        self._blocks_held = max(1, CACHE_BYTES * self._count // (size * self._block_rows))

    def __reduce__(self) -> tuple[Any, ...]:
        return BuiltPositions, (self._source, self._name)

    def __len__(self) -> int:
        return self._count

    def read(self, first: int, last: int) -> Documents:
        bounds = self._source.bounds(first, last)
        indices = self._checked(self._source[int(bounds[0]) : int(bounds[-1])])
        targets = read_column(self._source, TARGET, first, last)
        return make_positions(indices, np.diff(bounds), targets)

    def take(self, rows: Offsets) -> Documents:
        blocks = rows // self._block_rows
        if self._fits or len(np.unique(blocks)) <= min(self._blocks_held, len(rows) // 2):
            return take_grouped(rows, blocks, self._from_block)
        return self._one_by_one(rows)

    def _from_block(self, block: int, rows: Offsets) -> Documents:
        return self._block(block).take(rows - block * self._block_rows)

    @functools.cached_property
    def _block(self) -> Callable[[int], Documents]:
        @functools.lru_cache(self._blocks_held)
        def load(block: int) -> Documents:
            first = block * self._block_rows
            return self.read(first, min(first + self._block_rows, self._count))

        return load

    def _one_by_one(self, rows: Offsets) -> Documents:
        """Read scattered positions straight from the shards, with no cache."""
        source = self._source
        lengths, offsets, targets = (_gather(column, rows, 1)[:, 0] for column in self._columns)
        firsts, edges = self._shard_edges
        shards = firsts.searchsorted(rows, "right") - 1
        starts = edges[shards] + offsets // source.dtype.itemsize
        room = edges[shards + 1] - starts
        if (
            bad := (lengths < 0) | (lengths > self.features) | (offsets < 0) | (lengths > room)
        ).any():
            raise self._damaged(f"an index that is wrong about position {rows[bad.argmax()]:,}")
        # Every row is read at the full width, so those near the end are read from further back.
        width = int(lengths.max())
        origins = np.minimum(starts, len(source) - width)
        places = np.arange(width) - (starts - origins)[:, None]
        indices = _gather(source, origins, width)[(places >= 0) & (places < lengths[:, None])]
        return make_positions(self._checked(indices), lengths.astype(np.int64), targets.view("<f4"))

    @functools.cached_property
    def _columns(self) -> tuple[Concat, Concat, Concat]:
        """Three columns by position: its length, its byte offset in its shard, and its target."""

        def column(suffix: str, dtype: str, start: Callable[[int], int]) -> Concat:
            parts = [
                FlatTokens(
                    functools.partial(self._source.files.blob, shard, suffix),
                    TokenInfo(np.dtype(dtype)),
                    name=shard.path + suffix,
                    length=shard.documents,
                    header=start(shard.documents),
                )
                for shard in self._source.shards
            ]
            return Concat(parts)

        return (
            column(".idx", "<i4", lambda documents: HEADER.size),
            column(".idx", "<i8", lambda documents: HEADER.size + 4 * documents),
            column(COLUMN_FILES[TARGET][0], "<u4", lambda documents: 0),
        )

    @functools.cached_property
    def _shard_edges(self) -> Offsets:
        """The first position and the first index of each shard, then the totals."""
        counts = [(shard.documents, shard.tokens) for shard in self._source.shards]
        return np.ascontiguousarray(np.cumsum([(0, 0), *counts], axis=0).T)

    def _checked(self, indices: Ids) -> Ids:
        if indices.max(initial=0) >= self.features:
            raise self._damaged(f"feature {indices.max():,} but only {self.features:,} features")
        return indices

    def _damaged(self, fault: str) -> DataError:
        return DataError(f"{self._name} has {fault}. Run `tokenmill verify` on it.")


def _gather(tokens: Concat, starts: Offsets, width: int) -> Ids:
    out = np.empty((len(starts), width), tokens.dtype)
    tokens.gather(starts, out)
    return out
