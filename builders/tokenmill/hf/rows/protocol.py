"""One split of a loader, as Arrow tables that can be read by shard and from a cursor.

`datasets` gives each worker and rank some of the shards. The cursor that comes with each table is
all that a resume needs, so a resume seeks.
"""

import json
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import pyarrow as pa

from tokenmill.hf.rows.row_ranges import Span, even_spans, rows_between
from tokenmill.storage.checksums import digest

Cursor = list[int]

# Counts that common numbers of ranks and workers divide.
_SHARD_COUNTS = (1, 2, 4, 8, 24, 48, 96, 192, 384, 768, 1536, 3072)
_FEWEST_SHARDS = 8
_SHARD_BYTES = 128 << 20
_IDENTITY_VERSION = 2


def identity_of(**facts: Any) -> str:
    """Hash the facts that decide some rows. Saved states hold the result.

    A fact that is None is left out, so an option that is added later changes no earlier hash.
    """
    stated = {name: value for name, value in facts.items() if value is not None}
    return digest(json.dumps([_IDENTITY_VERSION, stated], sort_keys=True).encode())


class SplitTables(Protocol):
    """The rows of one split. It can be pickled.

    Reading from a cursor cuts the same tables as reading on would have.
    """

    schema: pa.Schema
    shards: Sequence[Any]
    rows: int | None = None  # known if they can be read by number; the shards are then spans
    block_rows: int = 0  # how many rows are decoded together, if any are
    nbytes: int  # about how much room the rows take when prepared
    # Whether reading shards apart, in order, gives the rows of reading them together.
    separable: bool = True

    def identity(self) -> str:
        """Return a hash that tells these rows from others. It holds no path: states record it."""

    def read(
        self, shards: Sequence[Any], cursor: Cursor | None = None
    ) -> Iterator[tuple[pa.Table, Cursor]]:
        """Yield tables, none of them empty, each with the cursor that follows it."""

    def as_released(self) -> "SplitTables":
        """Return the split as tokenmill 0.2 read it, where a default has changed since."""
        return self


class NumberedTables(SplitTables):
    """Rows that can be read by number. A subclass supplies `table` and `identity`."""

    def __init__(self, schema: pa.Schema, rows: int, row_bytes: int, table_rows: int) -> None:
        self.schema = schema
        self.rows: int = rows
        self.nbytes = rows * row_bytes
        self.table_rows = table_rows
        self.shards: Sequence[Span] = even_spans(rows, shard_count(rows, self.nbytes))

    def table(self, start: int, stop: int) -> pa.Table:
        """Read rows from `start` on: at least one, and none from `stop` on."""
        raise NotImplementedError

    def look_ahead(self, position: int, shard: Span, following: Span | None) -> None:
        """Start fetching what comes next, now that `shard` has been read up to `position`."""

    def read(
        self, shards: Sequence[Span], cursor: Cursor | None = None
    ) -> Iterator[tuple[pa.Table, Cursor]]:
        first, done = cursor or (0, 0)
        for number in range(first, len(shards)):
            start, stop = shards[number]
            position = start + (done if number == first else 0)
            following = shards[number + 1] if number + 1 < len(shards) else None
            while position < stop:
                table = self.table(position, min(stop, position + self.table_rows))
                position += len(table)
                self.look_ahead(position, (start, stop), following)
                yield table, [number, position - start]


class SlicedTables(SplitTables):
    """Rows `start` to `stop - 1` of a split, to be prepared. They are read from no cursor."""

    def __init__(self, whole: SplitTables, start: int, stop: int) -> None:
        self.whole, self.start, self.stop = whole, start, stop
        self.schema = whole.schema
        self.separable = whole.rows is not None
        self.shards = rows_between(whole.shards, start, stop) if self.separable else whole.shards
        self.nbytes = whole.nbytes * (stop - start) // whole.rows if whole.rows else 0

    def identity(self) -> str:
        return f"{self.whole.identity()}-{self.start}-{self.stop}"

    def read(
        self, shards: Sequence[Any], cursor: Cursor | None = None
    ) -> Iterator[tuple[pa.Table, Cursor]]:
        if self.separable:
            yield from self.whole.read(shards)
            return
        passed = 0
        for table, after in self.whole.read(shards):
            for start, stop in rows_between(
                [(0, len(table))], self.start - passed, self.stop - passed
            ):
                yield table.slice(start, stop - start), after
            if (passed := passed + len(table)) >= self.stop:
                return


def shard_count(most: int, nbytes: int) -> int:
    """Choose how many shards a split of this size has, if it can be cut into `most`."""
    limit = max(1, min(most, max(_FEWEST_SHARDS, nbytes // _SHARD_BYTES)))
    return max(count for count in _SHARD_COUNTS if count <= limit)
