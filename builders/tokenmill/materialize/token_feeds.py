"""Feeds of ids, which are copied as they are: a loader's rows, or files with a column of ids."""

import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise

import numpy as np

from tokenmill import documents
from tokenmill.errors import UsageError
from tokenmill.formats.corpus import Corpus
from tokenmill.formats.manifest import Input, InputFile
from tokenmill.formats.protocol import Tokens
from tokenmill.formats.rows import RowInput, Rows, RowUnit
from tokenmill.materialize.feed import VALIDATION, Batch, Chunk, Feed, Lane, Unit
from tokenmill.materialize.options import VAL_TOKENS, Shape
from tokenmill.materialize.text_feeds import (
    FileUnit,
    divide,
    origin_of,
    reading_order,
    stated_weights,
)
from tokenmill.recipes import Group
from tokenmill.storage import File
from tokenmill.storage.checksums import digest
from tokenmill.tokens.names import SPLIT_WORDS

UNIT_TOKENS = 1 << 26
_BATCH_TOKENS = 1 << 22
_BATCH_DOCUMENTS = 1 << 16


def row_batches(rows: Iterable[Rows], lane: Lane) -> Generator[Batch, None, None]:
    seen = consumed = 0
    for ids, lengths, targets in rows:
        positions = seen + np.arange(len(lengths))
        seen, consumed = seen + len(lengths), consumed + ids.nbytes
        yield Batch({lane: Chunk(ids, lengths.astype(np.int64), positions, targets)}, consumed)


@dataclass(frozen=True)
class _Documents:
    """Documents `first` to `last - 1` of a sequence."""

    tokens: Tokens
    first: int
    last: int
    size: int

    def read(self) -> Iterator[Rows]:
        for first in range(self.first, self.last, _BATCH_DOCUMENTS):
            bounds = self.tokens.bounds(first, min(first + _BATCH_DOCUMENTS, self.last))
            starts = np.searchsorted(bounds, np.arange(bounds[0], bounds[-1], _BATCH_TOKENS))
            for a, b in pairwise(sorted({0, *starts.tolist(), len(bounds) - 1})):
                yield Rows(self.tokens[bounds[a] : bounds[b]], np.diff(bounds[a : b + 1]))

    def prefetch(self) -> None:
        # A lone block must be decoded whole before its first row, and the disk would stand idle.
        size = self.size // self.tokens.dtype.itemsize
        if size <= (self.tokens.info.block_tokens or 0):
            start = int(self.tokens.bounds(self.first, self.first)[0])
            self.tokens.prefetch(start, start + size)


def _cut(tokens: Tokens) -> list[RowUnit]:
    """Units of whole documents, and of whole blocks where the format has them."""
    tokens.bounds(0, 0)
    block = tokens.info.block_tokens or 1
    step = max(UNIT_TOKENS // block, 1) * block
    firsts = {tokens.document_at(offset) for offset in range(step, len(tokens), step)}
    return [
        _Documents(tokens, first, last, _tokens_in(tokens, first, last) * tokens.dtype.itemsize)
        for first, last in pairwise(sorted({0, *firsts, tokens.num_documents or 0}))
    ]


def _tokens_in(tokens: Tokens, first: int, last: int) -> int:
    return int(tokens.bounds(last, last)[0] - tokens.bounds(first, first)[0])


def corpus_rows(corpus: Corpus, name: str) -> RowInput:
    parts = [tokens for sources in corpus.splits.values() for tokens in sources.values()]
    info = max((tokens.info for tokens in parts), key=lambda info: info.dtype.itemsize)
    if len({tokens.info.row_length for tokens in parts}) > 1:
        info = replace(info, row_length=None)
    units = {
        split: {source: _cut(tokens) for source, tokens in sources.items()}
        for split, sources in corpus.splits.items()
    }
    identity = digest(" ".join(tokens.identity() for tokens in parts).encode())
    return RowInput(name, identity, info, units)


@dataclass(frozen=True)
class _RowUnit:
    unit: RowUnit
    lane: Lane
    key: str = ""
    files: Sequence[str] = ()

    @property
    def size(self) -> int:
        return self.unit.size

    def read(self) -> Generator[Batch, None, None]:
        yield from row_batches(self.unit.read(), self.lane)

    def prefetch(self) -> None:
        self.unit.prefetch()

    def hashes(self) -> list[InputFile]:
        return []


@dataclass(frozen=True)
class _IdUnit(FileUnit):
    field: str
    lane: Lane

    def read(self) -> Generator[Batch, None, None]:
        report = documents.ReadReport()
        rows = (Rows(*pair) for pair in documents.read_id_unit(self.unit, self.field, report))
        for batch in row_batches(rows, self.lane):
            yield batch._replace(position=report.position, fetched=report.fetched)


def verbatim_caps(
    sizes: Mapping[Lane, int], weights: Mapping[str, Fraction] | None, shape: Shape
) -> dict[Lane, int | None]:
    """A budget bounds the training split, and then the others are bounded too."""
    splits = dict.fromkeys(lane.split for lane in sizes)
    if shape.tokens and "train" not in splits:
        raise UsageError(
            f"--tokens bounds the train split, and the input has only {', '.join(splits)}. "
            "Leave it out, or name the split train."
        )
    others = shape.val_tokens or (VAL_TOKENS if shape.tokens else None)
    caps: dict[Lane, int | None] = {}
    for split in splits:
        if split == VALIDATION and not shape.val_ratio:
            continue
        here = {
            lane.source: weights.get(lane.source, Fraction(0)) if weights else Fraction(size or 1)
            for lane, size in sizes.items()
            if lane.split == split
        }
        shares = divide(shape.tokens if split == "train" else others, here)
        caps |= {Lane(split, source): share for source, share in shares.items()}
    return caps


def row_feeds(rows: RowInput, weights: Mapping[str, Fraction] | None, shape: Shape) -> list[Feed]:
    lanes = {Lane(s, name): units for s, of in rows.units.items() for name, units in of.items()}
    sizes = {lane: sum(unit.size for unit in units) for lane, units in lanes.items()}
    sources = sorted({lane.source for lane in lanes})
    origin = Input(rows.name, sources, revision=rows.identity)
    return [
        Feed(origin, lane.split, {lane: cap}, [_RowUnit(u, lane) for u in lanes[lane]])
        for lane, cap in verbatim_caps(sizes, weights, shape).items()
    ]


def _splits_of(files: Sequence[File]) -> list[str]:
    """Files of ids keep the split that their names begin with: `val-00000.parquet`."""

    def word(file: File) -> str | None:
        starts = (re.split(r"[-_. 0-9]", part)[0] for part in file.name.lower().split("/")[::-1])
        return next((start for start in starts if start in SPLIT_WORDS), None)

    words = list(map(word, files))
    if "train" not in words and "training" not in words:  # alone, these may be mere topics
        words = [None if word in ("dev", "eval") else word for word in words]
    return [SPLIT_WORDS[word or "train"] for word in words]


def id_file_feeds(groups: Sequence[Group], fields: Sequence[str], shape: Shape) -> list[Feed]:
    files: dict[Lane, list[File]] = {}
    origins = {}
    for group, field in zip(groups, fields, strict=True):
        if any(group.selections.values()):
            raise UsageError(
                f"{group.name!r} holds ids, which are copied as they are. Remove its filters."
            )
        for source in group.selections:
            origins[source] = group, field
            for file, split in zip(group.train, _splits_of(group.train), strict=True):
                files.setdefault(Lane(split, source), []).append(file)
            for file in group.holdout or ():
                files.setdefault(Lane(VALIDATION, source), []).append(file)
    sizes = {lane: sum(file.size for file in held) for lane, held in files.items()}
    feeds = []
    for lane, cap in verbatim_caps(sizes, stated_weights(groups), shape).items():
        group, field = origins[lane.source]
        planned = documents.plan_units(files[lane], group.options, documents.UNIT_BYTES)
        if lane.split == "train" and not group.fixed_order:
            planned = [planned[i] for i in reading_order(len(planned), shape, group.name)]
        units: list[Unit] = [_IdUnit(unit, field, lane) for unit in planned]
        feeds.append(
            Feed(
                origin_of(group),
                lane.split,
                {lane: cap},
                units,
                files[lane],
                {"text_field": field},
                holdout=lane.split != "train",
                passed_over=group.passed_over,
                revisions=group.revisions,
            )
        )
    return feeds
