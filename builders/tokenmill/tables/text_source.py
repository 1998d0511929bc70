"""One source of a text loader, read forwards: as documents, or as the tokens that `build` stores.

A place is a unit and a count of documents in it (and of tokens in the next). Going back to one
reads that unit again up to the place, and tokenises nothing that it passes over.
"""

import collections
import contextlib
from collections.abc import Generator, Sequence
from dataclasses import asdict, dataclass
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tokenmill.documents import (
    Filter,
    ReadOptions,
    ReadReport,
    Unit,
    is_validation,
    read_ahead,
    read_unit,
)
from tokenmill.formats.protocol import Ids, Offsets
from tokenmill.report import log, printable
from tokenmill.storage import is_remote
from tokenmill.tokenizer import Encoder

_FIRST_OPTIONS = ("text_field", "separator", "encoding", "on_error", "explode")


@dataclass(frozen=True)
class TextSource:
    name: str
    weight: Fraction
    units: Sequence[Unit]
    options: ReadOptions
    filters: tuple[Filter, ...]
    val_ratio: float = 0  # above 0, a hash of each document decides its split
    validation: bool = False

    @property
    def nbytes(self) -> int:
        share = self.val_ratio if self.validation and self.val_ratio else 1 - self.val_ratio
        return int(share * sum(unit.size for unit in self.units))

    def spelled(self) -> str:
        """What decides its documents. Saved states hold a hash of this, so it never changes.

        An option that came after the first five counts only when it is set.
        """
        options = ", ".join(
            f"{name}={value!a}"
            for name, value in asdict(self.options).items()
            if name in _FIRST_OPTIONS or value
        )
        filters = [
            f"Filter(field={each.field!a}, test={each.test!a}, values={each.values!a})"
            for each in self.filters
        ]
        files = [
            (file.name, file.size, file.version if is_remote(file.url) else None)
            for file in (piece.file for unit in self.units for piece in unit.pieces)
        ]
        return (
            f"TextSource(name={self.name!a}, weight={self.weight!a}, units=(), "
            f"options=ReadOptions({options}), "
            f"filters=({', '.join(filters)}{',' * (len(filters) == 1)}), "
            f"val_ratio={self.val_ratio!a}, validation={self.validation}), {files!a}"
        )


class SourceText:
    """`peek` gives the rest of the batch in hand, and `advance` uses some of it up."""

    def __init__(self, source: TextSource, unit: int, done: int) -> None:
        self.unit, self.done = unit, done
        self._batches = read_ahead(_batches(source, unit, done), lambda item: item[2].nbytes)
        self._rest = pa.array([], pa.large_string())

    def peek(self) -> pa.Array:
        """Empty only at the end of the source."""
        if not len(self._rest) and (batch := next(self._batches, None)):
            self.unit, self.done, self._rest = batch
        return self._rest

    def advance(self, count: int) -> None:
        self._rest = self._rest[count:]
        self.done += count

    def close(self) -> None:
        self._batches.close()


class _Encoded(NamedTuple):
    unit: int
    done: int
    ids: Ids
    ends: Offsets


class SourceTokens:
    """The documents' tokens end to end, each with its EOS."""

    def __init__(self, documents: SourceText, encoder: Encoder, offset: int) -> None:
        self._documents = documents
        self._encoder = encoder
        self._runs: collections.deque[_Encoded] = collections.deque()
        self._offset = offset  # into the first run
        self._held = -offset
        self._checked = False

    def fill(self, count: int) -> int:
        """Hold `count` tokens if the source has them. Returns how many are held."""
        documents = self._documents
        while self._held < count and len(texts := documents.peek()):
            if not self._checked:
                self._encoder.cross_check(texts)
                self._checked = True
            encoded = self._encoder.encode(texts)
            ends = np.cumsum(encoded.lengths)
            self._runs.append(_Encoded(documents.unit, documents.done, encoded.ids, ends))
            self._held += len(encoded.ids)
            documents.advance(len(texts))
        return self._held

    def take(self, count: int) -> Ids:
        pieces = []
        self._held -= count
        while count:
            ids = self._runs[0].ids
            pieces.append(ids[self._offset : self._offset + count])
            count -= len(pieces[-1])
            self._offset += len(pieces[-1])
            if self._offset == len(ids):
                self._runs.popleft()
                self._offset = 0
        return np.concatenate(pieces)

    def place(self) -> list[int]:
        if not self._runs:
            return [self._documents.unit, self._documents.done, self._offset]
        run = self._runs[0]
        whole = int(np.searchsorted(run.ends, self._offset, "right"))
        return [
            run.unit,
            run.done + whole,
            self._offset - (int(run.ends[whole - 1]) if whole else 0),
        ]


def _batches(source: TextSource, first: int, skip: int) -> Generator[tuple[int, int, pa.Array]]:
    for number in range(first, len(source.units)):
        report, done = ReadReport(), 0
        selections = {source.name: source.filters}
        batches = read_unit(source.units[number], source.options, report, selections, threads=True)
        with contextlib.closing(batches):
            for batch in batches:
                texts = batch.get(source.name, ())
                if len(texts) and source.val_ratio:
                    texts = texts.filter(
                        is_validation(texts, source.val_ratio) == source.validation
                    )
                passed = min(skip, len(texts))
                skip -= passed
                if passed < len(texts):
                    yield number, done + passed, texts[passed:]
                done += len(texts)
        for line in report.losses:
            log.warning("Skipped: %s", printable(line))
