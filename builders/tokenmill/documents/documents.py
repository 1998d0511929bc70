"""`Documents`: the one record that goes from a reader, through the tokenizer, to a shard.

Whatever else is known about a document travels with it as a named column. Code that cuts, filters
or joins documents does the same to every column, and needs to know none of them by name.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from tokenmill.ragged import Offsets, Ragged, arrow_numbers

# An array has one value for each document. A `Ragged` has a row for each, with a value for each id.
Column: TypeAlias = NDArray[Any] | pa.Array | Ragged

# Columns of our own. No kept field has a name that begins with a dot.
MASK = ".mask"  # for each id, whether it is a target. Without this column, all are.
TURNS = ".turns"  # of a conversation that is still text: where the assistant speaks


@dataclass(frozen=True)
class Documents:
    content: Ragged  # a row for each document: its UTF-8 bytes, or its ids
    is_text: bool
    columns: Mapping[str, Column] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, column in self.columns.items():
            if len(column) != len(self):
                raise ValueError(f"The column {name!r} has {len(column)} rows, not {len(self)}.")

    @classmethod
    def from_texts(cls, texts: pa.Array, columns: Mapping[str, Column] | None = None) -> Self:
        """Make documents of Arrow strings, which must be valid UTF-8 and never null."""
        return cls(Ragged.from_valid_arrow(texts), True, columns or {})

    @classmethod
    def from_ids(
        cls, ids: NDArray[Any], lengths: ArrayLike, columns: Mapping[str, Column] | None = None
    ) -> Self:
        return cls(Ragged.from_lengths(ids, lengths), False, columns or {})

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """Join one or more parts, which must all have the same columns."""
        if len(parts) == 1:
            return parts[0]
        columns = {name: _join([part.columns[name] for part in parts]) for name in parts[0].columns}
        return cls(Ragged.concatenate([part.content for part in parts]), parts[0].is_text, columns)

    def __len__(self) -> int:
        return len(self.content)

    @property
    def lengths(self) -> Offsets:
        return self.content.lengths

    @property
    def nbytes(self) -> int:
        """The size of the text or the ids."""
        return self.content.values.nbytes

    @property
    def texts(self) -> pa.LargeStringArray:
        """The text as Arrow strings, without a copy."""
        return self.content.to_arrow(pa.large_string())

    def with_columns(self, columns: Mapping[str, Column]) -> Self:
        return replace(self, columns={**self.columns, **columns})

    def with_ids(self, ids: Ragged) -> Self:
        """Return the same documents, with `ids` in place of their content."""
        return replace(self, content=ids, is_text=False)

    def span(self, first: int, last: int) -> Self:
        """Give a view of documents `first` to `last - 1`, or to the end if there are fewer."""
        first, last = min(first, len(self)), min(last, len(self))
        if first == 0 and last == len(self):
            return self
        columns = {
            name: column.span(first, last) if isinstance(column, Ragged) else column[first:last]
            for name, column in self.columns.items()
        }
        return type(self)(self.content.span(first, last), self.is_text, columns)

    def split(self, count: int) -> tuple[Self, Self]:
        """Split into the first `count` documents and the rest."""
        return self.span(0, count), self.span(count, len(self))

    def take(self, rows: Offsets) -> Self:
        """Copy the documents with these numbers, in the order given."""
        columns = {name: _take(column, rows) for name, column in self.columns.items()}
        return type(self)(self.content.take(rows), self.is_text, columns)

    def keep(self, mask: NDArray[np.bool_]) -> Self:
        return self if mask.all() else self.take(np.flatnonzero(mask))


def _take(column: Column, rows: Offsets) -> Column:
    if isinstance(column, pa.Array):
        return column.take(arrow_numbers(rows))
    return column.take(rows)


def _join(parts: Sequence[Any]) -> Column:
    if isinstance(parts[0], Ragged):
        return Ragged.concatenate(parts)
    return pa.concat_arrays(parts) if isinstance(parts[0], pa.Array) else np.concatenate(parts)
