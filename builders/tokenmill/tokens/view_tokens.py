"""One source of a view, as `Tokens`: pieces of the base, end to end.

A read looks up its pieces, and then reads the base. Pieces that lie close together there are read
at once, and the tokens between them dropped.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from tokenmill.formats.concat import Concat
from tokenmill.formats.lazy import lazy
from tokenmill.formats.protocol import Backing, Ids, Names, Offsets, Place, Tokens
from tokenmill.formats.view import ViewSource
from tokenmill.ragged import Ragged
from tokenmill.storage.checksums import digest
from tokenmill.tokens.compose import Restated, files_of
from tokenmill.tokens.kept_columns import gather_columns
from tokenmill.tokens.placement import Placement, edges_of
from tokenmill.tokens.view_columns import OwnColumns, ViewColumns
from tokenmill.tokens.view_table import (
    BASE_DOCUMENT,
    BASE_START,
    COLUMN_ROW,
    FIRST_PIECE,
    START,
    JoinedTables,
    ViewTable,
)

if TYPE_CHECKING:
    import pyarrow as pa

_WIDEST_GAP = 4096  # tokens that cost less to read and drop than a further read does
_RECORDS_A_READ = 16  # the same, for the records of a table


@dataclass(frozen=True)
class SourceTables:
    """What a view's files hold of one source."""

    about: ViewSource
    pieces: ViewTable
    documents: ViewTable  # the same table, if each document is one piece
    columns: OwnColumns | None


class _PiecesOfBase(Tokens):
    """Reads the pieces of `base_tokens` that a table lists."""

    base_tokens: Tokens
    _pieces: ViewTable

    def base_ranges(self, starts: Offsets, lengths: Offsets) -> tuple[Offsets, Offsets]:
        """Return the starts and lengths, in the base, of what these ranges hold."""
        return self._pieces.base_ranges(starts, lengths)

    def read_into(self, out: Ids, start: int) -> None:
        self.read_ranges(np.array([start]), np.array([len(out)]), out)

    def gather(self, starts: Offsets, out: Ids) -> None:
        self.read_ranges(starts, np.full(len(starts), out.shape[1]), out.reshape(-1))

    def read_ranges(self, starts: Offsets, lengths: Offsets, out: Ids) -> None:
        if out.size:
            read_pieces(self.base_tokens, *self.base_ranges(starts, lengths), out)

    def prefetch(self, start: int, stop: int) -> None:
        if start < (stop := min(stop, len(self))):
            self.prefetch_ranges(np.array([start]), np.array([stop - start]))

    def prefetch_ranges(self, starts: Offsets, lengths: Offsets) -> None:
        if len(starts):
            starts, lengths = self.base_ranges(starts, lengths)
            leads, sizes = _reads(starts, lengths)
            self.base_tokens.prefetch_ranges(starts[leads], sizes)


class ViewTokens(_PiecesOfBase):
    """`base` is a whole split of the base, and `drawn` those of its sources that are in use."""

    def __init__(self, base: Tokens, drawn: Sequence[Tokens], stored: SourceTables) -> None:
        self.base_tokens, self._drawn, self._stored = base, drawn, stored
        self._pieces, self._columns = stored.pieces, ViewColumns(base, drawn, stored.columns)
        # The view's order owes nothing to how the base is stored, and so is that of its copy.
        self.info = replace(base.info, block_tokens=None)
        about, row = stored.about, base.info.row_length or 0
        if about.pieces is not None or about.tokens != about.documents * row:
            self.info = replace(self.info, row_length=None, rows_are_samples=False)

    def __len__(self) -> int:
        return self._stored.about.tokens

    @property
    def num_documents(self) -> int:
        return self._stored.documents.count

    def identity(self) -> str:
        return digest(f"view {self.base_tokens.identity()} {self._stored.about.checksum}".encode())

    @property
    def base_identity(self) -> str:
        """The identity of the base's whole split, in which `placement` counts."""
        return self.base_tokens.identity()

    def bounds(self, first: int, last: int) -> Offsets:
        return self._stored.documents.run(first, last + 1, START)[0]

    def bounds_of_runs(self, firsts: Offsets, counts: Offsets) -> Offsets:
        """Return `bounds(first, first + count)` of each run, end to end."""
        return self._stored.documents.runs(firsts, counts + 1, START)[0]

    def document_at(self, offset: int) -> int:
        return self._stored.documents.record_at(offset)

    @property
    def has_pieces(self) -> bool:
        """Whether some document is made of several pieces."""
        return self._stored.documents is not self._stored.pieces

    def placement(self, first: int, last: int) -> Placement:
        """Say where documents `first` to `last - 1` lie in the base."""
        stored, firsts = self._stored, None
        if self.has_pieces:
            (pieces,) = stored.documents.run(first, last + 1, FIRST_PIECE)
            first, last, firsts = int(pieces[0]), int(pieces[-1]), pieces - pieces[0]
        wanted = [START, BASE_START, BASE_DOCUMENT, *([COLUMN_ROW] if stored.columns else [])]
        edges, *rest = stored.pieces.run(first, last + 1, *wanted)
        starts, numbers, *rows = (values[:-1] for values in rest)
        return Placement(starts, np.diff(edges), numbers, rows[0] if rows else None, firsts)

    @lazy
    def as_pieces(self) -> "ViewTokens":
        """The same tokens, with each piece as a document that has its own columns."""
        stored = self._stored
        return ViewTokens(self.base_tokens, self._drawn, replace(stored, documents=stored.pieces))

    def backing(self) -> Backing:
        files = sum(source.backing().files for source in self._drawn)
        index_bytes = self._stored.pieces.size * self._stored.pieces.count
        return Backing(files + 1, index_bytes, self.base_tokens.backing().version)

    def locate(self, offset: int) -> Place:
        if not 0 <= offset < len(self):
            return Place("", offset)
        starts, _ = self.base_ranges(np.array([offset]), np.array([1]))
        return self.base_tokens.locate(int(starts[0]))

    @lazy
    def mask(self) -> Tokens | None:
        if all(source.mask is None for source in self._drawn):
            return None
        mask = self.base_tokens.mask
        assert mask is not None
        return ViewTokens(flattened([mask]), (), replace(self._stored, columns=None))

    def column_table(self, first: int, last: int, names: Names = None) -> "pa.Table | None":
        if first == last or not self._columns.fields:
            return None
        return self._columns.table(self.placement(first, last), names)

    def columns_at(self, documents: Offsets, names: Names = None) -> "pa.Table | None":
        """Read the columns of some documents, which ascend, and of none between them."""
        first, last = int(documents[0]), int(documents[-1]) + 1
        if not self._columns.fields:
            return None
        if last - first <= _RECORDS_A_READ * len(documents):
            return self._columns.table(self.placement(first, last).take(documents - first), names)
        stored, counts, firsts = self._stored, np.ones_like(documents), None
        if self.has_pieces:
            (ends,) = stored.documents.runs(documents, 2 * counts, FIRST_PIECE)
            documents, counts = ends[::2], ends[1::2] - ends[::2]
            firsts = edges_of(counts)
        wanted = [BASE_DOCUMENT, *([COLUMN_ROW] if stored.columns else [])]
        numbers, *rows = stored.pieces.runs(documents, counts, *wanted)
        unused = np.zeros_like(numbers)  # columns do not depend on where the tokens are
        placement = Placement(unused, unused, numbers, rows[0] if rows else None, firsts)
        return self._columns.table(placement, names)


gather_columns.register(ViewTokens, ViewTokens.columns_at)


class JoinedViews(_PiecesOfBase):
    """Sources of one split of a view, end to end. No read may run from one into the next."""

    def __init__(self, sources: Sequence[ViewTokens]) -> None:
        self._sources, lengths = sources, np.array(list(map(len, sources)))
        self.info, self.base_tokens = sources[0].info, sources[0].base_tokens
        self._pieces = JoinedTables([source._pieces for source in sources], lengths)
        self._length = int(lengths.sum())

    def __len__(self) -> int:
        return self._length

    def identity(self) -> str:
        return Concat(self._sources).identity()


def view_under(tokens: Tokens) -> ViewTokens | None:
    """Return the view's source that `tokens` is, or only restates. None for other data."""
    while isinstance(tokens, Restated):
        tokens = tokens.base
    return tokens if isinstance(tokens, ViewTokens) else None


def read_pieces(base: Tokens, starts: Offsets, lengths: Offsets, out: Ids) -> None:
    """Do as `base.read_ranges` does, with one read for pieces that lie close together."""
    leads, sizes = _reads(starts, lengths)
    if sizes.sum() == len(out):
        base.read_ranges(starts[leads], sizes, out)
        return
    found = np.empty(sizes.sum(), out.dtype)
    base.read_ranges(starts[leads], sizes, found)
    shifts = np.cumsum(sizes) - sizes - starts[leads]
    places = starts + np.repeat(shifts, np.diff(leads, append=len(starts)))
    edges = np.stack([places, places + lengths], 1).ravel()
    out[:] = Ragged(found, edges).even_rows().values


def _reads(starts: Offsets, lengths: Offsets) -> tuple[Offsets, Offsets]:
    """Return the piece that each read begins with, and how many tokens it takes."""
    stops = starts + lengths
    gaps = starts[1:] - stops[:-1]
    apart = (gaps < 0) | (gaps > np.minimum(8 * lengths[1:] + 1024, _WIDEST_GAP))
    leads = np.append(0, np.flatnonzero(apart) + 1)
    return leads, stops[np.append(leads[1:] - 1, len(starts) - 1)] - starts[leads]


class _Flattened(Concat):
    """Sources end to end, read as one list of files, which takes no Python work for each range."""

    def __init__(self, sources: Sequence[Tokens]) -> None:
        self._whole = Concat(sources)
        super().__init__(files_of(sources), self._whole.identity)

    def column_table(self, first: int, last: int, names: Names = None) -> "pa.Table | None":
        return self._whole.column_table(first, last, names)

    @lazy
    def mask(self) -> Tokens | None:
        return self._whole.mask


def flattened(sources: Sequence[Tokens]) -> Tokens:
    return _Flattened(sources)
