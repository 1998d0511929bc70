"""Write the files of a view that have a record or a row for each piece: its tables and columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np
import xxhash

from tokenmill.formats import view as stored
from tokenmill.formats.manifest import add_histograms
from tokenmill.formats.protocol import Offsets
from tokenmill.formats.view import ViewSource
from tokenmill.tokens.placement import Placement, edges_of


@dataclass
class SourceSize:
    """What a source will hold. Its place in the file depends on it, so it is counted first."""

    documents: int = 0
    pieces: int = 0
    tokens: int = 0  # counted only where it could be more than the base has

    @property
    def extra_pieces(self) -> int | None:
        return None if self.pieces == self.documents else self.pieces


class _TableWriter:
    """Writes one table of `count` records, from byte `start` of `file` on."""

    def __init__(self, file: BinaryIO, start: int, count: int, widths: Sequence[int]) -> None:
        self._file, self._at, self._widths = file, start, widths
        self._page, self._pages = stored.page_size(count), bytearray()
        self.count, self.hash = 0, xxhash.xxh3_64()

    def add(self, starts: Offsets, *numbers: Offsets) -> None:
        self._write_records([starts, *numbers])
        self._pages += starts[-self.count % self._page :: self._page].astype("<i8").tobytes()
        self.count += len(starts)

    def finish(self, *totals: int) -> None:
        padded = [*totals, *[0] * (len(self._widths) - len(totals))]
        self._write_records([np.array([number]) for number in padded])
        self._write(self._pages)
        self.hash.update(self._pages)

    def _write_records(self, columns: Sequence[Offsets]) -> None:
        records = stored.encode_records(columns, self._widths)
        self._write(records.data)
        # Columns are left out, so that adding some does not make a saved state unloadable.
        self.hash.update(np.ascontiguousarray(records[:, : sum(self._widths[:3])]).data)

    def _write(self, data: memoryview | bytearray) -> None:
        self._file.seek(self._at)
        self._at += self._file.write(data)


class SourceWriter:
    """Writes the tables of one source, from byte `start` of `file` on."""

    def __init__(self, file: BinaryIO, start: int, size: SourceSize, widths: list[int]) -> None:
        self._pieces = _TableWriter(file, start, size.pieces, widths)
        self._documents: _TableWriter | None = None
        if size.extra_pieces:
            start += stored.table_bytes(size.pieces, widths)
            self._documents = _TableWriter(
                file, start, size.documents, stored.document_widths(widths)
            )
        self._tokens = 0
        self._lengths: list[int] = []
        self._bases: set[int] = set()

    def add(self, placement: Placement, bases: Offsets) -> None:
        """Add documents. `bases` has the place of each piece's source among those of the base."""
        edges = self._tokens + edges_of(placement.sizes)
        if self._documents:
            firsts = placement.piece_bounds[:-1]
            self._documents.add(edges[firsts], firsts + self._pieces.count)
        rows = [] if placement.rows is None else [placement.rows]
        self._pieces.add(edges[:-1], placement.starts, placement.numbers, *rows)
        self._tokens = int(edges[-1])
        histogram = np.bincount(np.frexp(placement.lengths)[1]).tolist()
        self._lengths = add_histograms(self._lengths, histogram)
        self._bases.update(np.flatnonzero(np.bincount(bases)).tolist())

    def finish(self, base_names: Sequence[str]) -> ViewSource:
        pieces, bases = self._pieces, [base_names[place] for place in sorted(self._bases)]
        pieces.finish(self._tokens)
        counts = pieces.count, None
        if self._documents:
            self._documents.finish(self._tokens, pieces.count)
            pieces.hash.update(self._documents.hash.digest())
        documents, extra = (self._documents.count, pieces.count) if self._documents else counts
        checksum = pieces.hash.hexdigest()
        return ViewSource(self._tokens, documents, self._lengths, bases, checksum, extra)
