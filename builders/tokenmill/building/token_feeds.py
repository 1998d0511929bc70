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
UNIT_COLUMN_BYTES = 64 << 20  # compressed, as a shard holds them in memory until it ends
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
    key: str = ""  # how the sequence was cut, if not by tokens alone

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


def _cut(tokens: Tokens, kept: Mapping[str, pa.DataType], most: int | None) -> list[RowUnit]:
    """Cut units of whole documents, `most` at most, and of whole blocks if the format has them."""
    units, key, width = cut_documents(tokens, UNIT_TOKENS), "", tokens.dtype.itemsize
    if kept and most and any(unit.documents > most for unit in units):
        units, key = cut_documents(tokens, UNIT_TOKENS, most), f"{most} documents"
    return [_CopiedDocuments(tokens, u.first, u.last, u.tokens * width, kept, key) for u in units]


def _unit_documents(corpus: Corpus) -> int | None:
    """Count the documents whose columns fill a unit, going by the source that has the widest."""
    widths = []
    for one in (corpus.parts or {"": corpus}).values():
        stored = [s for of in one.origin.splits.values() for s in of.values()] if one.origin else []
        kept = (sum(shard.column_bytes for shard in s.shards) / (s.documents or 1) for s in stored)
        listed = [s for of in one.view.splits.values() for s in of.values()] if one.view else []
        own = one.view.column_bytes / (sum(s.documents for s in listed) or 1) if one.view else 0
        widths.append(max(kept, default=0) + own)
    return max(int(UNIT_COLUMN_BYTES / max(widths)), 1) if any(widths) else None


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
    most = _unit_documents(corpus)
    units = {
        split: {source: _cut(tokens, kept[source], most) for source, tokens in sources.items()}
        for split, sources in corpus.splits.items()
    }
    return RowInput(name, corpus.identity(), info, units, kept)


@dataclass(frozen=True)
class _TokenUnit(Unit):
    rows: RowUnit
    source: str
    is_text: bool  # decoded, so that an empty document is dropped as one in a file of text is

    @property
    def key(self) -> str:
        """Mostly empty, since the identity of the whole input is among the build's settings."""
        return self.rows.key if isinstance(self.rows, _CopiedDocuments) else ""

    @property
    def size(self) -> int:
        return self.rows.size

    def read(self, report: ReadReport) -> Generator[dict[str, Documents], None, None]:
        for documents in self.rows.read():
            report.position += documents.nbytes
            if self.is_text and (empty := documents.lengths == 0).any():
                report.empty += int(empty.sum())
                documents = documents.keep(~empty)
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
            [_TokenUnit(unit, source, is_text) for unit in units],
            is_text=is_text,
            kept=rows.kept.get(source, {}),
            fixed_order=True,
        )
        for split, by_source in rows.units.items()
        for source, units in by_source.items()
    ]
