"""What a packing says about rows: which ranges of a source's tokens each one holds.

A packer only locates. `start_reading` fetches what it located, and `batches.fill` lays that out.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tokenmill.formats.protocol import Ids, Tokens
from tokenmill.storage.read_ahead import ScatteredReads
from tokenmill.tokens.placement import edges_of, runs

Numbers = NDArray[np.int64]


class Losses(NamedTuple):
    """What packing a masked source at one context leaves out of each pass."""

    overlong: int = 0  # conversations that are longer than the context
    lost_tokens: int = 0  # tokens that are in no row
    lost_targets: int = 0  # targets among them


class Pieces(NamedTuple):
    """Some rows, as ranges of tokens. No range is empty."""

    starts: Numbers
    lengths: Numbers
    documents: Numbers | None  # the one that each range lies in, if that was worked out
    firsts: Numbers  # each row's first range, and then how many there are

    @staticmethod
    def one_a_row(starts: Numbers, lengths: Numbers, documents: Numbers | None) -> "Pieces":
        return Pieces(starts, lengths, documents, np.arange(len(starts) + 1))

    @staticmethod
    def concatenate(parts: Sequence["Pieces"]) -> "Pieces":
        documents = [part.documents for part in parts if part.documents is not None]
        counts = np.concatenate([part.firsts[1:] - part.firsts[:-1] for part in parts])
        return Pieces(
            np.concatenate([part.starts for part in parts]),
            np.concatenate([part.lengths for part in parts]),
            np.concatenate(documents) if documents else None,
            edges_of(counts),
        )

    def span(self, first: int, last: int) -> "Pieces":
        """Return rows `first` to `last - 1`."""
        firsts = self.firsts[first : last + 1]
        return self._of(slice(firsts[0], firsts[-1]), firsts - firsts[0])

    def take(self, rows: Numbers) -> "Pieces":
        """Return these rows, in the order given."""
        counts = self.firsts[rows + 1] - self.firsts[rows]
        return self._of(runs(self.firsts[rows], counts), edges_of(counts))

    def _of(self, chosen: Numbers | slice, firsts: Numbers) -> "Pieces":
        documents = None if self.documents is None else self.documents[chosen]
        return Pieces(self.starts[chosen], self.lengths[chosen], documents, firsts)

    def ranges(self) -> tuple[Numbers, Numbers]:
        """Return the starts and lengths to read. Pieces of a row that touch are joined."""
        starts, lengths, _, firsts = self
        if len(starts) < len(firsts):
            return starts, lengths
        is_apart = np.ones(len(starts) + 1, bool)
        np.not_equal(starts[1:], starts[:-1] + lengths[:-1], out=is_apart[1:-1])
        is_apart[firsts] = True
        (kept,) = is_apart[:-1].nonzero()
        return starts[kept], np.add.reduceat(lengths, kept)

    def read(self, column: Tokens) -> Ids:
        """Read these ranges end to end, from anything that has a value for each token."""
        starts, lengths = self.ranges()
        values = np.empty(lengths.sum(), column.dtype)
        _read_into(values, column, starts, lengths)
        return values

    def split(self, values: Ids, edges: list[int]) -> list[tuple["Pieces", Ids]]:
        """Cut the rows at `edges`, and give each lot its part of the `values` that `read` gave."""
        if len(edges) == 2:
            return [(self, values)]
        cuts = self.firsts[edges]
        ends = pairwise(edges_of(self.lengths)[cuts].tolist())
        return [
            (self._of(slice(low, high), self.firsts[first : stop + 1] - low), values[begin:end])
            for (first, stop), (low, high), (begin, end) in zip(
                pairwise(edges), pairwise(cuts.tolist()), ends, strict=True
            )
        ]


def start_reading(
    column: Tokens, starts: Numbers, lengths: Numbers, reads: ScatteredReads
) -> Callable[[], Ids]:
    """Begin to read ranges of local data. The result waits for them, and gives them end to end."""
    offsets = edges_of(lengths)
    values = np.empty(offsets[-1], column.dtype)

    def read(first: int, stop: int) -> None:
        into = values[offsets[first] : offsets[stop]]
        _read_into(into, column, starts[first:stop], lengths[first:stop])

    wait = reads.start(len(starts), read, lambda: column.prefetch_ranges(starts, lengths))

    def result() -> Ids:
        wait()
        return values

    return result


def _read_into(values: Ids, column: Tokens, starts: Numbers, lengths: Numbers) -> None:
    sizes = lengths.tolist()
    if len(sizes) == 1:
        column.read_into(values, int(starts[0]))
    elif sizes and sizes.count(sizes[0]) == len(sizes):
        column.gather(starts, values.reshape(len(sizes), -1))
    elif sizes:
        column.read_ranges(starts, lengths, values)


class Packer(Protocol):
    """One source cut into numbered rows. Making one reads nothing; asking for `rows` may."""

    context: int
    first_input: int | None = None  # an id that every row begins with, ahead of its pieces
    last_is_input: bool = False  # whether the last token of a padded row is also an input

    @property
    def tokens(self) -> Tokens: ...

    @property
    def rows(self) -> int: ...

    @property
    def groups(self) -> int:
        """The number of groups of documents under "best-fit", where a row reads all over one."""
        return 0

    @property
    def losses(self) -> Losses:
        """Count what is left out of a source that is packed as conversations."""
        return Losses()

    def locate(self, rows: Numbers, by_document: bool = False) -> Pieces:
        """Find where these rows lie. With `by_document`, no piece runs past its document's end."""

    def rows_near(self, start: int, stop: int) -> Numbers:
        """List a few rows, including all that hold any of these tokens. Some may not exist."""

    def rows_holding(self, start: int, stop: int) -> tuple[Numbers, NDArray[np.bool_]]:
        """Find the rows that hold any of these tokens, and say whether each holds them all."""
        rows = np.unique(self.rows_near(start, stop))
        rows = rows[(rows >= 0) & (rows < self.rows)]
        if not rows.size:
            return rows, np.zeros(0, np.bool_)
        starts, lengths, _, firsts = self.locate(rows)
        shared = (np.minimum(starts + lengths, stop) - np.maximum(starts, start)).clip(0)
        held = np.add.reduceat(shared, firsts[:-1])
        return rows[held > 0], held[held > 0] == stop - start

    def extent(self, rows: range) -> tuple[int, int]:
        """Return a range of tokens that holds all that these rows read."""
        starts, lengths, *_ = self.locate(np.array([rows[0], rows[-1]]))
        return int(starts[0]), int(starts[-1] + lengths[-1])

    def shorter(self, context: int) -> "Packer | None":
        """Cut every row into k rows of `context`, so that row r*k + j is part j of row r.

        None for a packing whose rows cannot be cut.
        """
        return None
