"""The rows of stored tokens, as Arrow tables: windows, or whole documents.

Row *n* is found by arithmetic: `CappedMix` names its source and `Shuffle` its place there. Data
that is decoded by block is sharded by block, and the next block is asked for half a block early.
"""

import bisect
import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from fractions import Fraction
from itertools import pairwise
from typing import Literal, Self, cast

import numpy as np
import pyarrow as pa

from tokenmill.counts import format_bytes
from tokenmill.errors import UsageError
from tokenmill.formats.concat import joined_columns
from tokenmill.formats.protocol import Ids, Offsets, Tokens
from tokenmill.hf.rows.protocol import NumberedTables, identity_of, shard_count
from tokenmill.hf.rows.row_format import TABLE_TOKENS, RowFormat
from tokenmill.hf.rows.row_ranges import Span, even_spans
from tokenmill.hf.rows.subsets import ShuffledSubset
from tokenmill.order import CappedMix, Shuffle, derive_key
from tokenmill.storage.read_ahead import tokens_ahead
from tokenmill.stream.packing.conversations import Overlong
from tokenmill.tokens.compose import with_bounds
from tokenmill.tokens.kept_columns import columns_at, take
from tokenmill.tokens.labels import with_mask_in_sign
from tokenmill.tokens.windows import Windows

Weights = Mapping[str, Fraction] | None

_MOST_SHARDS = 4096
_RUN_TOKENS = 1 << 22  # what flat data is shuffled by with "blocks"
_RUNS_TOGETHER = 8


@dataclass(frozen=True)
class RowOptions:
    """How stored tokens are cut into rows, and in which order the rows come."""

    context: int | None  # None: one document a row
    eos_id: int | None = None  # None: the data's own
    columns: str = "default"
    order: str = "rows"
    seed: int | None = None
    blocks: bool = False  # with a seed, shuffle long runs rather than single rows
    max_rows: int | None = None
    src: bool = False  # whether there is a column that names each row's source
    masked: bool = False  # whether any source has a loss mask
    kept: pa.Schema | None = None  # the documents' own columns
    overlong: Overlong | None = None  # for conversations that are longer than the context


class TokenTables(NumberedTables):
    """Work out which document of `parts` each row is. Subclasses read the documents."""

    def __init__(
        self, sources: Mapping[str, Tokens], weights: Weights, options: RowOptions
    ) -> None:
        self.options = options
        self._subsets: tuple[ShuffledSubset, ...] = ()  # each of the rows of the one before
        stated = {tokens.eos_id for tokens in sources.values()}
        if options.eos_id is None and len(stated) == 1:
            self.options = options = replace(options, eos_id=stated.pop())
        names = sorted(name for name in sources if weights is None or weights.get(name))
        parts = {name: self.part(name, sources[name]) for name in names}
        self.names = tuple(name for name in names if parts[name].num_documents)
        self.parts = [parts[name] for name in self.names]
        sizes = [part.num_documents or 0 for part in self.parts]
        # Weights are shares of tokens, so a source of short documents gives more rows.
        self.shares = [
            Fraction(size) if weights is None else weights[name] * Fraction(size, len(part) or 1)
            for name, part, size in zip(self.names, self.parts, sizes, strict=True)
        ]
        self.mix = CappedMix(sizes, self.shares)
        self.all_rows = sum(sizes)
        self.shuffles = [self._shuffle(name, parts[name]) for name in self.names]
        labels = (self.names or ("",)) if options.src else ()
        self.row_format = RowFormat(
            options.columns, options.context, options.eos_id, labels, options.masked, options.kept
        )

        mean = max(1, sum(map(len, self.parts)) // max(1, sum(sizes)))
        rows = min(self.all_rows, options.max_rows or self.all_rows)
        super().__init__(self.row_format.schema, rows, 8 * mean, max(2, TABLE_TOKENS // mean))
        self.block_rows = _block_rows(self.parts[0]) if len(self.parts) == 1 else 0
        if self.block_rows:
            self.shards = self._block_spans()
            self.table_rows *= 4  # finding rows in blocks and looking ahead are paid by the table

    def part(self, name: str, tokens: Tokens) -> Tokens:
        """Return a source as documents, each of which is a row."""
        raise NotImplementedError

    @property
    def in_order(self) -> bool:
        return self.options.seed is None and not self._subsets

    def identity(self) -> str:
        options = {each.name: getattr(self.options, each.name) for each in fields(self.options)}
        return identity_of(
            **options | {"kept": self.schema.names},
            sources=self.names,
            parts=[part.identity() for part in self.parts],
            shares=[str(share) for share in self.shares],
            subsets=[(each.spans, each.key) for each in self._subsets],
        )

    def shuffled(self, seed: int, spans: Sequence[Span]) -> Self:
        """Return the rows of `spans` in the order that `seed` computes.

        All the rows of a split that had no seed come as they would with `options.seed`.
        """
        other, options = copy.copy(self), self.options
        rows = sum(stop - start for start, stop in spans)
        # Remote data that has no seed is read in long runs, and a shuffle keeps it that way.
        blocks = options.blocks or (
            options.seed is None and any(part.info.remote for part in self.parts)
        )
        if rows == self.all_rows and not self._subsets:
            seed = seed if options.seed is None else derive_key(options.seed, "again", seed)
            other.options = replace(options, seed=seed, blocks=blocks)
            other.shuffles = list(map(other._shuffle, self.names, self.parts))
        else:
            key = derive_key(seed, "subset")
            if self.block_rows:
                subset = ShuffledSubset.by_block(spans, self._block_starts(), key)
            else:
                shuffle = self._shuffle_of(self.parts[0], rows, key, blocks)
                subset = ShuffledSubset(spans, key, shuffle)
            other._subsets = (*self._subsets, subset)
            other.rows, other.nbytes = rows, self.nbytes * rows // self.rows
        if self.block_rows:
            other.shards = other._block_spans()
        else:
            other.shards = even_spans(rows, shard_count(rows, other.nbytes))
        return other

    def pick(self, start: int, stop: int) -> tuple[Offsets, Offsets]:
        """Return the source of each row from `start` to `stop - 1`, and its number there."""
        places = np.arange(start, stop)
        for subset in reversed(self._subsets):
            places = subset.rows(places)
        source, numbers = self.mix.pick(places)
        if self.options.seed is not None:
            for which in np.unique(source):
                numbers[source == which] = self.shuffles[which].rows(numbers[source == which])
        return source, numbers

    def look_ahead(self, position: int, shard: Span, following: Span | None) -> None:
        if not self.block_rows:
            return
        length = shard[1] - shard[0]
        # One of several readers looks less far ahead, since the others may be a block behind.
        ahead = position + (self.block_rows // 2 if length >= self.block_rows else length // 4)
        if ahead >= shard[1]:
            if following is None:
                return
            ahead = following[0]
        if self.rows < self.all_rows and self.rows - ahead < self.block_rows:
            return  # `max_rows` may end the split before most of the block is needed
        part, number = self.parts[0], int(self.pick(ahead, ahead + 1)[1][0])
        size = part.info.block_tokens or 0
        first = number // self.block_rows * size
        part.prefetch(first, min(len(part), first + size))

    def _shuffle(self, name: str, part: Tokens) -> Shuffle:
        rows, seed = part.num_documents or 0, self.options.seed
        if seed is None:
            return Shuffle(rows, False, 0)
        shuffle = self._shuffle_of(part, rows, derive_key(seed, "rows", name), self.options.blocks)
        stored, limit = len(part) * part.dtype.itemsize, part.info.cache_limit
        if shuffle.mode is True and part.info.remote and limit is not None and limit < stored:
            raise UsageError(
                f"A full shuffle needs all {format_bytes(stored)} of this remote data, but the "
                f"cache holds {format_bytes(limit)}. Pass shuffle='blocks', or raise cache_limit."
            )
        return shuffle

    @staticmethod
    def _shuffle_of(part: Tokens, rows: int, key: int, blocks: bool) -> Shuffle:
        """Make a shuffle of so many rows that suits the way `part` is stored."""
        if _block_rows(part):
            return Shuffle(rows, "blocks", key, _block_rows(part), window=1)
        mode: bool | Literal["blocks"] = "blocks" if blocks else True
        run_rows = max(1, _RUN_TOKENS * (part.num_documents or 0) // len(part))
        return Shuffle(rows, mode, key, run_rows, _RUNS_TOGETHER)

    def _block_starts(self) -> list[int]:
        """List the rows at which the order moves on to another block."""
        if self._subsets:
            return list(self._subsets[-1].edges[:-1].tolist())
        edges = list(range(0, self.all_rows, self.block_rows))
        if self.options.seed is not None:
            # The blocks after the short one begin early by what it lacks.
            window_at = self.shuffles[0].window_at
            late = bisect.bisect(edges, False, key=lambda row: window_at(row).ordinals.start != row)
            edges[late:] = [edge - -self.all_rows % self.block_rows for edge in edges[late:]]
        return [edge for edge in edges if edge < self.rows]

    def _block_spans(self) -> list[Span]:
        """Cut the rows into shards, each of which is one or more whole blocks."""
        edges = self._block_starts()
        return list(pairwise([*edges[:: -(-len(edges) // _MOST_SHARDS)], self.rows]))


class WindowTables(TokenTables):
    """Rows that are windows of the context size."""

    def part(self, name: str, tokens: Tokens) -> Tokens:
        return Windows(with_mask_in_sign(tokens), self.options.context or 0, self.options.order)

    def table(self, start: int, stop: int) -> pa.Table:
        source, numbers = self.pick(start, stop)
        if len(self.parts) == 1:
            return self.row_format.table(self._take(0, numbers), source)
        dtype = np.result_type(*(part.dtype for part in self.parts))
        ids = np.empty((len(source), self.options.context or 0), dtype)
        for which in np.unique(source).tolist():
            ids[source == which] = self._take(which, numbers[source == which])
        return self.row_format.table(ids, source)

    def _take(self, which: int, numbers: Offsets) -> Ids:
        part = cast(Windows, self.parts[which])
        if part.info.remote and not part.info.block_tokens:
            starts = (numbers * part.context).tolist()
            if self.in_order:
                reach = tokens_ahead(part.info, readers=len(self.parts))
                part.prefetch(starts[0], starts[-1] + part.context + reach)
            else:
                for start in starts:
                    part.prefetch(start, start + part.context)
        return part.take(numbers)


class DocumentTables(TokenTables):
    """Rows that are whole documents, with their kept columns."""

    def part(self, name: str, tokens: Tokens) -> Tokens:
        return with_bounds(with_mask_in_sign(tokens), self.options.eos_id)

    def table(self, start: int, stop: int) -> pa.Table:
        source, numbers = self.pick(start, stop)
        starts, stops = np.empty((2, len(source)), np.int64)
        for which in np.unique(source).tolist():
            mine = source == which
            starts[mine], stops[mine] = self._bounds(self.parts[which], numbers[mine])
        ends = np.cumsum(stops - starts)
        count = max(1, int(np.searchsorted(ends, 4 * TABLE_TOKENS, "right")))
        source, starts, stops, ends = source[:count], starts[:count], stops[:count], ends[:count]
        # Neighbours in the file are read at once.
        apart = np.flatnonzero((source[1:] != source[:-1]) | (starts[1:] != stops[:-1])) + 1
        runs = pairwise([0, *apart.tolist(), count])
        ids = [self.parts[source[a]][int(starts[a]) : int(stops[b - 1])] for a, b in runs]
        kept = self._kept(source, numbers[:count]) if self.options.kept else None
        return self.row_format.table(np.concatenate(ids), source, ends, kept)

    def _kept(self, source: Offsets, numbers: Offsets) -> pa.Table | None:
        chosen = [(self.parts[which], numbers[source == which]) for which in np.unique(source)]
        table = joined_columns([(columns_at(part, mine), len(mine)) for part, mine in chosen])
        return table and take(table, np.argsort(np.argsort(source, kind="stable")))

    def _bounds(self, part: Tokens, numbers: Offsets) -> tuple[Offsets, Offsets]:
        if self.in_order:
            bounds = part.bounds(int(numbers[0]), int(numbers[-1]) + 1)
            return bounds[:-1], bounds[1:]
        pairs = np.array([part.bounds(number, number + 1) for number in numbers.tolist()])
        return pairs[:, 0], pairs[:, 1]


def _block_rows(part: Tokens) -> int:
    """Count the rows that are decoded together, or return 0 if each can be read alone."""
    info = part.info
    return info.block_tokens // info.row_length if info.block_tokens and info.row_length else 0
