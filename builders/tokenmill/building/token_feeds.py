"""Feeds from stored tokens or a loader's rows of ids, which are copied as they are."""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tokenmill.building.feed import Feed, Unit
from tokenmill.documents import ReadReport
from tokenmill.documents.documents import MASK, Column, Documents
from tokenmill.errors import UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.manifest import InputRecord
from tokenmill.formats.protocol import Tokens
from tokenmill.formats.rows import RowInput, RowUnit
from tokenmill.ragged import Ragged
from tokenmill.storage.read_ahead import ReadAhead
from tokenmill.tokens.cutting import cut_documents

UNIT_TOKENS = 1 << 26
_BATCH_TOKENS = 1 << 22
_BATCH_DOCUMENTS = 1 << 16
_FIRST_DOCUMENTS = 256  # a first batch shows how wide the kept columns are
_BATCH_COLUMN_BYTES = 16 << 20


@dataclass(frozen=True)
class _CopiedDocuments:
    """Documents `first` to `last - 1` of a sequence."""

    tokens: Tokens
    first: int
    last: int
    size: int
    kept: Mapping[str, pa.DataType]

    def read(self) -> Iterator[Documents]:
        last, most = self.first, _FIRST_DOCUMENTS if self.kept else _BATCH_DOCUMENTS
        while last < self.last:
            first, last, column_bytes = last, min(last + most, self.last), 1
            bounds = self.tokens.bounds(first, last)
            starts = np.searchsorted(bounds, np.arange(bounds[0], bounds[-1], _BATCH_TOKENS))
            for a, b in pairwise(sorted({0, *starts.tolist(), len(bounds) - 1})):
                ids = self.tokens[bounds[a] : bounds[b]]
                kept = _columns(self.tokens, first + a, first + b)
                if {name: column.type for name, column in kept.items()} != self.kept:
                    raise UsageError(
                        "The datasets that make up one source have different columns. Give each "
                        "a --source of its own."
                    )
                column_bytes += sum(column.nbytes for column in kept.values())
                lengths = np.diff(bounds[a : b + 1])
                columns: dict[str, Column] = dict(kept)
                if (mask := self.tokens.mask) is not None:
                    columns[MASK] = Ragged.from_lengths(mask[bounds[a] : bounds[b]], lengths)
                yield Documents.from_ids(ids, lengths, columns)
            fitting = _BATCH_COLUMN_BYTES * (last - first) // column_bytes + 1
            most = min(fitting, 8 * most, _BATCH_DOCUMENTS)

    def prefetch(self) -> None:
        start = int(self.tokens.bounds(self.first, self.first)[0])
        ReadAhead(self.tokens, start + self.size // self.tokens.dtype.itemsize).reached(start)


def _columns(tokens: Tokens, first: int, last: int) -> dict[str, pa.Array]:
    table = tokens.column_table(first, last)
    return {name: table[name].combine_chunks() for name in table.column_names} if table else {}


def _cut(tokens: Tokens, kept: Mapping[str, pa.DataType]) -> list[RowUnit]:
    """Cut units of whole documents, and of whole blocks where the format has them."""
    return [
        _CopiedDocuments(tokens, unit.first, unit.last, unit.tokens * tokens.dtype.itemsize, kept)
        for unit in cut_documents(tokens, UNIT_TOKENS)
    ]


def documents_of(tokens: Tokens) -> Iterator[Documents]:
    """Yield all the documents of a sequence, a batch at a time."""
    return _CopiedDocuments(tokens, 0, tokens.num_documents or 0, 0, _column_types(tokens)).read()


def _column_types(tokens: Tokens) -> dict[str, pa.DataType]:
    columns = _columns(tokens, 0, 1) if tokens.num_documents else {}
    return {name: column.type for name, column in columns.items()}


def corpus_rows(corpus: Corpus, name: str) -> RowInput:
    parts = corpus.all_tokens()
    info = max((tokens.info for tokens in parts), key=lambda info: info.dtype.itemsize)
    if len({tokens.info.row_length for tokens in parts}) > 1:
        info = replace(info, row_length=None)
    kept = {
        source: _column_types(tokens)
        for sources in corpus.splits.values()
        for source, tokens in sources.items()
    }
    units = {
        split: {source: _cut(tokens, kept[source]) for source, tokens in sources.items()}
        for split, sources in corpus.splits.items()
    }
    return RowInput(name, corpus.identity(), info, units, kept)


@dataclass(frozen=True)
class _TokenUnit(Unit):
    rows: RowUnit
    source: str
    key: str = ""  # the identity of the whole input is among the build's settings

    @property
    def size(self) -> int:
        return self.rows.size

    def read(self, report: ReadReport) -> Generator[dict[str, Documents], None, None]:
        for documents in self.rows.read():
            report.position += documents.nbytes
            yield {self.source: documents}

    def prefetch(self) -> None:
        self.rows.prefetch()


def token_feeds(rows: RowInput, is_text: bool = False) -> list[Feed]:
    """Make a feed for each source of each split. `is_text` is for rows that are decoded."""
    sources = sorted({source for of in rows.units.values() for source in of})
    origin = InputRecord(rows.name, sources, revision=rows.identity)
    return [
        Feed(
            origin,
            split,
            [source],
            [_TokenUnit(unit, source) for unit in units],
            is_text=is_text,
            kept=rows.kept.get(source, {}),
            fixed_order=True,
        )
        for split, by_source in rows.units.items()
        for source, units in by_source.items()
    ]
