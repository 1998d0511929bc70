"""The rows of text loaders: documents interleaved by bytes, or windows interleaved by tokens.

A shard is a run of each source's units, and a reader mixes all the shards that it was given, so
every worker and rank sees the mix's shares. When a source ends the others go on.
"""

import contextlib
import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from tokenmill.documents import Documents
from tokenmill.documents.options import WHOLE_FILE
from tokenmill.formats.protocol import Offsets
from tokenmill.hf.rows.protocol import Cursor, SplitTables, identity_of, shard_count
from tokenmill.hf.rows.row_format import TABLE_TOKENS, RowFormat, source_column
from tokenmill.hf.rows.row_ranges import even_spans
from tokenmill.hf.rows.text_source import SourceText, SourceTokens, TextSource
from tokenmill.order import Mix
from tokenmill.order.interleave import SizeMix, Turn
from tokenmill.report import log
from tokenmill.tokenizer import Encoder, TokenizerSpec

_PREPARED_BYTES_PER_BYTE = 2  # a token stands for about four bytes, and takes eight


def text_schema(src: bool, keep: Mapping[str, pa.DataType] | None = None) -> pa.Schema:
    texts = [(name, pa.string()) for name in (["text", "src"] if src else ["text"])]
    return pa.schema([*texts, *(keep or {}).items()])


class _SourcesTables(SplitTables):
    def __init__(self, sources: Sequence[TextSource], max_rows: int | None) -> None:
        self.sources = sources
        self.max_rows = max_rows
        self.nbytes = sum(source.nbytes for source in sources)
        # Readers cannot count each other's rows, so a bound on them needs a single reader.
        most = 1 if max_rows else min(len(source.units) for source in sources)
        self.shards = range(shard_count(most, self.nbytes))

    def identity(self) -> str:
        sources = [source.facts() for source in self.sources]
        return identity_of(sources=sources, columns=self.schema.names, max_rows=self.max_rows)

    def as_released(self) -> Self:
        old = copy.copy(self)  # 0.2 never looked inside a text file for its separator
        old.sources = [
            replace(each, options=replace(each.options, separator=WHOLE_FILE))
            if each.options.separator is None
            else each
            for each in self.sources
        ]
        return old

    @contextlib.contextmanager
    def documents(self, shards: Sequence[int], cursor: Cursor) -> Iterator[list[SourceText]]:
        """Open a reader for each source. `cursor` begins with a unit and a count for each."""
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
    """Documents, each from the source that has so far given the fewest bytes for its weight."""

    def __init__(self, sources: Sequence[TextSource], src: bool, max_rows: int | None) -> None:
        super().__init__(sources, max_rows)
        self.src = src
        self.schema = text_schema(src, sources[0].keep)
        self.separable = len(sources) == 1
        if max_rows:
            self.nbytes = 0  # not known before reading

    def read(
        self, shards: Sequence[int], cursor: Cursor | None = None
    ) -> Iterator[tuple[pa.Table, Cursor]]:
        count = len(self.sources)
        cursor = cursor or [0] * (3 * count + 1)
        # After the readers' places come the bytes that each source has given, and the rows in all.
        given, rows = cursor[2 * count : 3 * count], cursor[3 * count]
        mix = SizeMix([float(source.weight) for source in self.sources], "start", given)
        live = list(range(count))
        with self.documents(shards, cursor) as readers:
            while rows != self.max_rows:
                for number in [number for number in live if not mix.waiting(number)]:
                    if len(documents := readers[number].peek()):
                        mix.offer(number, documents.lengths)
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
        parts = [readers[number].advance(count) for number, count in turn.counts.items()]
        documents = parts[0] if len(parts) == 1 else Documents.concatenate(parts).take(turn.order)
        columns = [documents.texts.cast(pa.string())]
        if self.src:
            columns.append(source_column([each.name for each in self.sources], turn.sources))
        for field in list(self.schema)[len(columns) :]:
            kept: Any = documents.columns[field.name]
            columns.append(kept.cast(field.type))
        return pa.Table.from_arrays(columns, schema=self.schema)


@dataclass
class _WindowsCursor:
    places: list[list[int]]  # for each source, as `SourceTokens.place` gives it
    ended: list[int]  # for each source, 1 once it has no window left
    rows_in_phase: int  # since a source last ended
    rows: int

    @classmethod
    def parse(cls, cursor: Cursor | None, count: int) -> Self:
        numbers = iter(cursor or [0] * (4 * count + 2))
        places = [[next(numbers), next(numbers)] for _ in range(count)]
        for place in places:
            place.append(next(numbers))
        return cls(places, [next(numbers) for _ in range(count)], next(numbers), next(numbers))

    def flat(self) -> Cursor:
        documents = [number for place in self.places for number in place[:2]]
        tokens = [place[2] for place in self.places]
        return [*documents, *tokens, *self.ended, self.rows_in_phase, self.rows]


class TextWindowTables(_SourcesTables):
    """Windows of tokenised text. A single reader gets the rows that a build would store."""

    separable = False  # a window may begin in one shard and end in the next

    def __init__(
        self,
        sources: Sequence[TextSource],
        tokenizer: TokenizerSpec,
        row_format: RowFormat,
        max_rows: int | None,
        bos: bool = False,
    ) -> None:
        super().__init__(sources, max_rows)
        self.tokenizer = tokenizer
        self.bos = bos
        self.row_format = row_format
        self.context = row_format.context or 0
        self.schema = row_format.schema
        self.nbytes *= _PREPARED_BYTES_PER_BYTE
        if max_rows:
            self.nbytes = min(self.nbytes, 8 * max_rows * self.context)

    def identity(self) -> str:
        tokens = {"tokenizer": self.tokenizer.identity, "bos": self.bos, "context": self.context}
        return identity_of(text=super().identity(), **tokens)

    def as_released(self) -> Self:
        old = super().as_released()
        old.bos = False
        return old

    def read(
        self, shards: Sequence[int], cursor: Cursor | None = None
    ) -> Iterator[tuple[pa.Table, Cursor]]:
        at, context = _WindowsCursor.parse(cursor, len(self.sources)), self.context
        encoder = Encoder(self.tokenizer, bos=self.bos)
        with self.documents(shards, at.flat()) as readers:
            tokens = [
                SourceTokens(reader, encoder, place[2])
                for reader, place in zip(readers, at.places, strict=True)
            ]
            while at.rows != self.max_rows and not all(at.ended):
                live = np.flatnonzero(np.logical_not(at.ended))
                size = min(max(2, TABLE_TOKENS // context), (self.max_rows or 2**63) - at.rows)
                mix = Mix([self.sources[number].weight for number in live.tolist()])
                picks = live[mix.pick(at.rows_in_phase + np.arange(size))[0]]
                source = picks[: self._rows_at_hand(tokens, picks)]
                at.rows_in_phase += len(source)
                at.rows += len(source)
                if len(source) < size:
                    at.ended[picks[len(source)]], at.rows_in_phase = 1, 0
                    self.note_end(picks[len(source)], len(live) - 1)
                if not len(source):
                    continue
                ids = np.empty((len(source), context), np.int32)
                for number, wanted in zip(*np.unique(source, return_counts=True), strict=True):
                    taken = tokens[number].take(int(wanted) * context)
                    ids[source == number] = taken.reshape(-1, context)
                at.places = [each.place() for each in tokens]
                yield self.row_format.table(ids, source), at.flat()

    def _rows_at_hand(self, tokens: list[SourceTokens], picks: Offsets) -> int:
        """Count the `picks` that come before the first whose source has no window left."""
        rows = len(picks)
        for number in np.unique(picks):
            turns = np.flatnonzero(picks == number)
            held = tokens[number].fill(len(turns) * self.context) // self.context
            if held < len(turns):
                rows = min(rows, int(turns[max(0, held)]))
        return rows
