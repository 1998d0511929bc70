"""The rows of text loaders: documents interleaved by bytes, or windows interleaved by tokens.

A shard is a run of each source's units, and a reader mixes all the shards that it was given, so
every worker and rank sees the mix's shares. When a source ends the others go on.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tokenmill.formats.protocol import Offsets
from tokenmill.order import Mix
from tokenmill.order.interleave import SizeMix, Turn
from tokenmill.report import log
from tokenmill.storage.checksums import digest
from tokenmill.tables.columns import TABLE_TOKENS, Columns, source_column
from tokenmill.tables.protocol import Cursor, SplitTables, even_spans, shard_count
from tokenmill.tables.text_source import SourceText, SourceTokens, TextSource
from tokenmill.tokenizer import Encoder, TokenizerSpec

_PREPARED_BYTES_PER_BYTE = 2  # a token stands for about four bytes, and takes eight


def text_schema(src: bool) -> pa.Schema:
    return pa.schema([(name, pa.string()) for name in ("text", "src")[: 1 + src]])


class _SourcesTables(SplitTables):
    def __init__(self, sources: Sequence[TextSource], max_rows: int | None) -> None:
        self.sources = sources
        self.max_rows = max_rows
        self.nbytes = sum(source.nbytes for source in sources)
        # Readers cannot count each other's rows, so a bound on them needs a single reader.
        most = 1 if max_rows else min(len(source.units) for source in sources)
        self.shards = range(shard_count(most, self.nbytes))

    def identity(self) -> str:
        facts = [ascii(self.max_rows), ascii(self.schema.names)]
        facts += [source.spelled() for source in self.sources]
        return digest(f"[{', '.join(facts)}]".encode())

    @contextlib.contextmanager
    def documents(self, shards: Sequence[int], cursor: Cursor) -> Iterator[list[SourceText]]:
        """A reader for each source. `cursor` begins with a unit and a count for each."""
        with contextlib.ExitStack() as stack:
            readers = []
            for number, source in enumerate(self.sources):
                spans = even_spans(len(source.units), len(self.shards))
                units = [unit for shard in shards for unit in source.units[slice(*spans[shard])]]
                reader = SourceText(replace(source, units=units), *cursor[2 * number :][:2])
                readers.append(stack.enter_context(contextlib.closing(reader)))
            yield readers

    def note_end(self, number: int, others: int) -> None:
        if others:
            log.info("%s has no more text. The other sources go on.", self.sources[number].name)


class TextTables(_SourcesTables):
    """The next document is from the source that has given the fewest bytes for its weight."""

    def __init__(self, sources: Sequence[TextSource], src: bool, max_rows: int | None) -> None:
        super().__init__(sources, max_rows)
        self.schema = text_schema(src)
        self.separable = len(sources) == 1
        if max_rows:
            self.nbytes = 0  # not known before reading

    def read(
        self, shards: Sequence[int], cursor: Cursor | None = None
    ) -> Iterator[tuple[pa.Table, Cursor]]:
        count = len(self.sources)
        cursor = cursor or [0] * (3 * count + 1)
        *given, rows = cursor[2 * count :]
        mix = SizeMix([float(source.weight) for source in self.sources], "start", given)
        live = list(range(count))
        with self.documents(shards, cursor) as readers:
            while rows != self.max_rows:
                for number in [number for number in live if not mix.waiting(number)]:
                    if len(texts := readers[number].peek()):
                        mix.offer(number, pc.binary_length(texts).to_numpy())
                    else:
                        live.remove(number)
                        self.note_end(number, len(live))
                if (turn := mix.take()) is None:
                    return
                table = self._table(readers, turn).slice(0, self.max_rows and self.max_rows - rows)
                rows += len(table)
                places = [part for reader in readers for part in (reader.unit, reader.done)]
                yield table, [*places, *mix.given, rows]

    def _table(self, readers: list[SourceText], turn: Turn) -> pa.Table:
        parts = [readers[number].peek()[:count] for number, count in turn.counts.items()]
        for number, count in turn.counts.items():
            readers[number].advance(count)
        texts = parts[0] if len(parts) == 1 else pa.concat_arrays(parts).take(turn.order)
        columns = [texts.cast(pa.string())]
        if "src" in self.schema.names:
            columns.append(source_column([each.name for each in self.sources], turn.sources))
        return pa.Table.from_arrays(columns, schema=self.schema)


class TextWindowTables(_SourcesTables):
    """One reader gives the rows that `loaders/token_bin` gives for a build of the same text."""

    separable = False  # a window may begin in one shard and end in the next

    def __init__(
        self,
        sources: Sequence[TextSource],
        tokenizer: TokenizerSpec,
        columns: Columns,
        max_rows: int | None,
    ) -> None:
        super().__init__(sources, max_rows)
        self.tokenizer = tokenizer
        self.columns = columns
        self.context = columns.context or 0
        self.schema = columns.schema
        self.nbytes *= _PREPARED_BYTES_PER_BYTE
        if max_rows:
            self.nbytes = min(self.nbytes, 8 * max_rows * self.context)

    def identity(self) -> str:
        return digest(ascii((super().identity(), self.tokenizer.identity, self.columns)).encode())

    def read(
        self, shards: Sequence[int], cursor: Cursor | None = None
    ) -> Iterator[tuple[pa.Table, Cursor]]:
        count, context = len(self.sources), self.context
        cursor = cursor or [0] * (4 * count + 2)
        offsets = cursor[2 * count : 3 * count]
        *ended, mixed, rows = cursor[3 * count :]  # `mixed`: rows since a source last ended
        encoder = Encoder(self.tokenizer)
        with self.documents(shards, cursor) as readers:
            runs = [
                SourceTokens(*pair)
                for pair in zip(readers, [encoder] * count, offsets, strict=True)
            ]
            while rows != self.max_rows and not all(ended):
                live = np.flatnonzero(np.logical_not(ended))
                size = min(max(2, TABLE_TOKENS // context), (self.max_rows or 2**63) - rows)
                mix = Mix([self.sources[number].weight for number in live.tolist()])
                picks = live[mix.pick(np.arange(mixed, mixed + size))[0]]
                source = picks[: self._rows_at_hand(runs, picks)]
                mixed, rows = mixed + len(source), rows + len(source)
                if len(source) < size:
                    ended[picks[len(source)]], mixed = 1, 0
                    self.note_end(picks[len(source)], len(live) - 1)
                if not len(source):
                    continue
                ids = np.empty((len(source), context), np.int32)
                for number, wanted in zip(*np.unique(source, return_counts=True), strict=True):
                    ids[source == number] = (
                        runs[number].take(int(wanted) * context).reshape(-1, context)
                    )
                places = [run.place() for run in runs]
                cursor = [part for place in places for part in place[:2]]
                cursor += [place[2] for place in places]
                yield self.columns.table(ids, source), [*cursor, *ended, mixed, rows]

    def _rows_at_hand(self, runs: list[SourceTokens], picks: Offsets) -> int:
        """How many of `picks` come before the first whose source has no window left."""
        rows = len(picks)
        for number in np.unique(picks):
            turns = np.flatnonzero(picks == number)
            held = runs[number].fill(len(turns) * self.context) // self.context
            if held < len(turns):
                rows = min(rows, int(turns[max(0, held)]))
        return rows
