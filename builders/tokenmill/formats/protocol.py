"""`Tokens`: one random-access view of a token sequence, with optional document bounds.

A format or a view supplies `info`, `__len__`, `read_into` and `identity`, and `num_documents` and
`bounds` if it knows its documents. The rest has plain defaults, which it may replace with faster
ones. Every `Tokens` can be pickled, used after a fork, and read from several threads.
"""

import bisect
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, SupportsIndex, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from tokenmill.errors import UsageError
from tokenmill.formats.column_values import python_rows

if TYPE_CHECKING:
    import pyarrow as pa

Ids = NDArray[np.integer[Any]]
Offsets = NDArray[np.int64]
Names = Sequence[str] | None


@dataclass(frozen=True)
class TokenInfo:
    """What is known about a sequence besides its ids. None means that the data does not say."""

    dtype: np.dtype[Any]
    vocab_size: int | None = None
    eos_id: int | None = None
    tokenizer: str | None = None  # a hash of the tokenizer's content
    row_length: int | None = None  # every document is this long: 2-D arrays and stored windows
    rows_are_samples: bool = False  # each row is one training sample, and ends in its last target
    block_tokens: int | None = None  # reading anything costs an aligned run of this many (zarr)
    remote: bool = False
    cache_limit: int | None = None  # bytes that the disk cache may hold, for remote data


class Place(NamedTuple):
    """Where a token is stored."""

    file: str
    offset: int


class Backing(NamedTuple):
    """The files that a sequence is read from."""

    files: int = 0  # of ids and of indexes
    index_bytes: int = 0
    version: str = ""  # changes with any of them, where `identity` only samples their content


@runtime_checkable
class Tokens(Protocol):
    """A sequence of token ids: `len(t)`, `t[a:b]` and `t.document(i)`."""

    info: TokenInfo

    def __len__(self) -> int: ...

    def read_into(self, out: Ids, start: int) -> None:
        """Fill `out` (contiguous, 1-D, of `dtype`) from `start` on. The caller stays in range."""

    def identity(self) -> str:
        """Return a cheap hash that tells this content from other content. No path goes into it."""

    @property
    def num_documents(self) -> int | None:
        return None

    def bounds(self, first: int, last: int) -> Offsets:
        """Return where documents `first` to `last - 1` start, then where the last of them ends."""
        raise UsageError(
            "These tokens have no document index. Pass eos_id to cut them after each EOS."
        )

    def gather(self, starts: Offsets, out: Ids) -> None:
        """Fill row *i* of the contiguous 2-D `out` with the tokens from `starts[i]` on."""
        for row, start in zip(out, starts.tolist(), strict=True):
            self.read_into(row, start)

    def read_ranges(self, starts: Offsets, lengths: Offsets, out: Ids) -> None:
        """Fill the contiguous 1-D `out` with these ranges, end to end. None of them is empty."""
        at = 0
        for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
            self.read_into(out[at : at + length], start)
            at += length

    def prefetch(self, start: int, stop: int) -> None:
        """Hint that this range will be read soon. It returns at once."""
        return

    def prefetch_ranges(self, starts: Offsets, lengths: Offsets) -> None:
        for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
            self.prefetch(start, start + length)

    def backing(self) -> Backing:
        return Backing()

    def locate(self, offset: int) -> Place:
        return Place("", offset)

    def column_table(self, first: int, last: int, names: Names = None) -> "pa.Table | None":
        """Read the kept columns of documents `first` to `last - 1`, or those among `names`.

        Return None if there are no such columns or no documents.
        """
        return None

    @property
    def mask(self) -> "Tokens | None":
        """A byte for each token, which is 1 if it is a target. None if they all are."""
        return None

    def document_at(self, offset: int) -> int:
        """Find the number of the document that holds the token at `offset`."""
        self.bounds(0, 0)
        documents = range(self.num_documents or 0)
        return bisect.bisect_right(documents, offset, key=lambda i: int(self.bounds(i, i + 1)[1]))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.info.dtype

    @property
    def vocab_size(self) -> int | None:
        return self.info.vocab_size

    @property
    def eos_id(self) -> int | None:
        return self.info.eos_id

    def document(self, index: SupportsIndex) -> Ids:
        """Read the ids of one document, with its EOS."""
        self.bounds(0, 0)
        number = _checked(index, self.num_documents or 0, "document")
        start, stop = self.bounds(number, number + 1).tolist()
        out: Ids = self[start:stop]
        return out

    def columns(self, index: SupportsIndex) -> dict[str, Any]:
        """Read the columns that `build --keep` stored with one document, by name."""
        self.bounds(0, 0)
        number = _checked(index, self.num_documents or 0, "document")
        table = self.column_table(number, number + 1)
        return {} if table is None else python_rows(table)[0]

    def __repr__(self) -> str:
        facts = [f"{len(self):,} {self.dtype.name} tokens"]
        if self.num_documents is not None:
            facts[0] += f" in {self.num_documents:,} documents"
        if self.vocab_size is not None:
            facts.append(f"vocabulary {self.vocab_size:,}")
        if self.eos_id is not None:
            facts.append(f"EOS {self.eos_id}")
        if self.mask is not None:
            facts.append("with a loss mask")
        return f"<Tokens: {', '.join(facts)}>"

    def __getitem__(self, key: slice | SupportsIndex) -> Any:
        if not isinstance(key, slice):
            offset = _checked(key, len(self), "token")
            return self[offset : offset + 1][0]
        span = range(len(self))[key]
        if not span:
            return np.empty(0, self.dtype)
        low, high = sorted((span[0], span[-1]))
        out = np.empty(high + 1 - low, self.dtype)
        self.read_into(out, low)
        return out[:: span.step]


class OutOfRangeError(UsageError, IndexError):
    """An index past the end."""


def _checked(index: SupportsIndex, size: int, noun: str) -> int:
    number = operator.index(index)
    if not -size <= number < size:
        raise OutOfRangeError(f"There is no {noun} {number:,}: the data has {size:,} {noun}s.")
    return number % size
