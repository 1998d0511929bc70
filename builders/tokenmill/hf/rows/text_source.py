"""One source of a text loader, read forwards: as documents, or as the tokens that `build` stores.

A place is a unit and a count of documents in it (and of tokens in the next). Going back to one
reads that unit again up to the place, and tokenises nothing that it passes over.
"""

import collections
import contextlib
from collections.abc import Generator, Sequence
from dataclasses import asdict, dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.documents import (
    Documents,
    Filter,
    PieceRun,
    ReadOptions,
    ReadReport,
    read_ahead,
    read_documents,
    split_by_hash,
)
from tokenmill.documents.kept import KeptFields
from tokenmill.formats.protocol import Ids, Offsets
from tokenmill.report import log, printable
from tokenmill.storage import is_remote
from tokenmill.tokenizer import Encoder

_NO_DOCUMENTS = Documents.from_texts(pa.array([], pa.large_string()))


@dataclass(frozen=True)
class TextSource:
    """The files of one source in one split, and how its documents are chosen from them."""

    name: str
    weight: Fraction
    units: Sequence[PieceRun]
    options: ReadOptions
    filters: tuple[Filter, ...]
    val_ratio: float = 0  # above 0, a hash of each document decides its split
    validation: bool = False
    keep: KeptFields | None = None  # the fields that become columns

    @property
    def nbytes(self) -> int:
        share = self.val_ratio if self.validation and self.val_ratio else 1 - self.val_ratio
        return int(share * sum(unit.size for unit in self.units))

    def files(self) -> list[tuple[str, int, str | None]]:
        """List each piece's file by name, size and, if remote, version. A copy lists the same."""
        return [
            (file.name, file.size, file.version if is_remote(file.url) else None)
            for file in (piece.file for unit in self.units for piece in unit.pieces)
        ]

    def facts(self) -> dict[str, Any]:
        """Return what decides this source's documents, as values that JSON can hold."""
        return {
            "name": self.name,
            "weight": str(self.weight),
            "files": self.files(),
            "options": {name: value for name, value in asdict(self.options).items() if value},
            "filters": [[each.field, each.test, each.values] for each in self.filters],
            "val_ratio": float(self.val_ratio),
            "validation": self.validation,
        }


class SourceText:
    """`peek` gives the documents that have been read but not used, and `advance` uses some."""

    def __init__(self, source: TextSource, unit: int, done: int) -> None:
        self.unit, self.done = unit, done
        self._batches = read_ahead(_batches(source, unit, done), lambda item: item[2].nbytes)
        self._rest = _NO_DOCUMENTS

    def peek(self) -> Documents:
        """Return the next documents without using them. There are none only at the end."""
        if not len(self._rest) and (batch := next(self._batches, None)):
            self.unit, self.done, self._rest = batch
        return self._rest

    def advance(self, count: int) -> Documents:
        used, self._rest = self._rest.split(count)
        self.done += count
        return used

    def close(self) -> None:
        self._batches.close()


class _Tokenised(NamedTuple):
    """Documents that follow the first `done` of a unit."""

    unit: int
    done: int
    ids: Ids
    ends: Offsets


class SourceTokens:
    """A source's documents as one run of tokens, in which each document ends with an EOS."""

    def __init__(self, documents: SourceText, encoder: Encoder, offset: int) -> None:
        self._documents = documents
        self._encoder = encoder
        self._tokenised: collections.deque[_Tokenised] = collections.deque()
        self._offset = offset  # into the oldest of them
        self._held = -offset
        self._checked = False

    def fill(self, count: int) -> int:
        """Hold `count` tokens if the source has them. Returns how many are held."""
        documents = self._documents
        while self._held < count and len(texts := documents.peek()):
            if not self._checked:
                self._encoder.cross_check(texts.content)
                self._checked = True
            ids = self._encoder.tokenise(texts.content)
            ends = np.cumsum(ids.lengths)
            self._tokenised.append(_Tokenised(documents.unit, documents.done, ids.values, ends))
            self._held += len(ids.values)
            documents.advance(len(texts))
        return self._held

    def take(self, count: int) -> Ids:
        pieces = []
        self._held -= count
        while count:
            ids = self._tokenised[0].ids
            pieces.append(ids[self._offset : self._offset + count])
            count -= len(pieces[-1])
            self._offset += len(pieces[-1])
            if self._offset == len(ids):
                self._tokenised.popleft()
                self._offset = 0
        return np.concatenate(pieces)

    def place(self) -> list[int]:
        """Return the unit, the documents used of it, and the tokens used of the next document."""
        if not self._tokenised:
            return [self._documents.unit, self._documents.done, self._offset]
        oldest = self._tokenised[0]
        whole = int(np.searchsorted(oldest.ends, self._offset, "right"))
        return [
            oldest.unit,
            oldest.done + whole,
            self._offset - (int(oldest.ends[whole - 1]) if whole else 0),
        ]


def _batches(source: TextSource, first: int, skip: int) -> Generator[tuple[int, int, Documents]]:
    """Yield batches, each with its unit's number and how many of its documents came before."""
    selections = {source.name: source.filters}
    for number in range(first, len(source.units)):
        report, done = ReadReport(), 0
        batches = read_documents(
            source.units[number], source.options, report, selections, keep=source.keep, threads=True
        )
        with contextlib.closing(batches):
            for batch in batches:
                documents = batch.get(source.name, _NO_DOCUMENTS)
                if source.val_ratio:
                    kept, held = split_by_hash(documents, source.val_ratio)
                    documents = held if source.validation else kept
                passed = min(skip, len(documents))
                skip -= passed
                if passed < len(documents):
                    yield number, done + passed, documents.span(passed, len(documents))
                done += len(documents)
        for line in report.losses:
            log.warning("Skipped: %s", printable(line))
