"""What a packing says about rows: which ranges of a source's tokens each one holds.

A packer only locates. `read` fetches what it located, and `batches.fill` lays that out.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tokenmill.formats.protocol import Ids, Tokens

Numbers = NDArray[np.int64]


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
        counts = np.concatenate([[0], *(np.diff(part.firsts) for part in parts)])
        return Pieces(
            np.concatenate([part.starts for part in parts]),
            np.concatenate([part.lengths for part in parts]),
            np.concatenate(documents) if documents else None,
            counts.cumsum(),
        )

    def read(self, column: Tokens) -> Ids:
        """These ranges of the ids, or of anything else with a value a token, end to end."""
        lengths = self.lengths.tolist()
        if lengths and lengths.count(lengths[0]) == len(lengths):
            rows = np.empty((len(lengths), lengths[0]), column.dtype)
            column.gather(self.starts, rows)
            return rows.reshape(-1)
        values = np.empty(self.lengths.sum(), column.dtype)
        at = 0
        for start, length in zip(self.starts.tolist(), self.lengths.tolist(), strict=True):
            column.read_into(values[at : at + length], start)
            at += length
        return values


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
        """Into how many runs the documents fall whose rows may read anywhere in their run."""
        return 0

    def locate(self, rows: Numbers, by_document: bool = False) -> Pieces:
        """Where these rows lie. With `by_document`, no piece runs past its document's end."""

    def extent(self, rows: range) -> tuple[int, int]:
        """A range of tokens that holds all that these rows read."""
        starts, lengths, *_ = self.locate(np.array([rows[0], rows[-1]]))
        return int(starts[0]), int(starts[-1] + lengths[-1])

    def shorter(self, context: int) -> "Packer | None":
        """Every row cut into k rows of `context`, so that row r*k + j is part j of row r.

        None for a packing whose rows cannot be cut.
        """
        return None
