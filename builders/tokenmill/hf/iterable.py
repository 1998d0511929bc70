"""A split's tables as the examples iterable under a `datasets.IterableDataset`.

The stock Arrow iterable resumes by running its generator again from the start of a shard. This
one keeps the tables' cursor in its state, and refuses a state that was saved for other rows.
"""

import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import datasets
import numpy as np
import pyarrow as pa

from tokenmill.errors import UsageError
from tokenmill.hf import internals
from tokenmill.storage.checksums import digest
from tokenmill.tables.columns import python_rows
from tokenmill.tables.protocol import SplitTables


class TablesIterable(internals.ExamplesIterable):
    def __init__(self, tables: SplitTables, shards: Sequence[Any], shuffled: bool = False) -> None:
        super().__init__()
        self.tables = tables
        self.shards = shards
        self.shuffled = shuffled

    @property
    def iter_arrow(self) -> Any:
        return self._iter_arrow

    @functools.cached_property
    def features(self) -> datasets.Features:
        # With these equal to the dataset's, unformatted rows come from our faster `__iter__`.
        return datasets.Features.from_arrow_schema(self.tables.schema)

    @property
    def num_shards(self) -> int:
        return len(self.shards)

    def shuffle_data_sources(self, generator: np.random.Generator) -> "TablesIterable":
        order = copy.deepcopy(generator).permutation(len(self.shards))
        return TablesIterable(self.tables, [self.shards[number] for number in order], shuffled=True)

    def shard_data_sources(
        self, num_shards: int, index: int, contiguous: bool = True
    ) -> "TablesIterable":
        shards = None
        if (
            self.shuffled
            and contiguous
            and num_shards <= min(internals.SHUFFLE_READERS, len(self.shards))
        ):
            shards = self.tables.share_of_each(self.shards, num_shards, index)
        if shards is None:
            numbers = self.split_shard_indices_by_worker(num_shards, index, contiguous=contiguous)
            shards = [self.shards[number] for number in numbers]
        return TablesIterable(self.tables, shards, self.shuffled)

    def reshard_data_sources(self) -> "TablesIterable":
        return TablesIterable(self.tables, self.shards, self.shuffled)

    def __iter__(self) -> Iterator[tuple[int, dict[str, Any]]]:
        return self._pieces(lambda table: ((1, row) for row in python_rows(table)))

    def _iter_arrow(self) -> Iterator[tuple[int, pa.Table]]:
        if internals.RESUMES_INSIDE_TABLES:
            return self._pieces(lambda table: [(len(table), table)])
        return self._pieces(lambda table: ((1, table.slice(row, 1)) for row in range(len(table))))

    def _pieces(
        self, cut: Callable[[pa.Table], Iterable[tuple[int, Any]]]
    ) -> Iterator[tuple[int, Any]]:
        """Yield what `cut` makes of each table. The state moves past a piece before it goes."""
        state = self._checked_state()
        for key, (table, cursor) in enumerate(self.tables.read(self.shards, state["cursor"])):
            for rows, piece in cut(table.slice(state["rows_past_cursor"])):
                state["rows_past_cursor"] += rows
                if state["rows_past_cursor"] == len(table):
                    state.update(cursor=cursor, rows_past_cursor=0)
                yield key, piece

    def new_state(self) -> dict[str, Any]:
        return {"cursor": None, "rows_past_cursor": 0, "data": None, "shards": None}

    def _checked_state(self) -> dict[str, Any]:
        state = self.state
        now = {"data": self.tables.identity(), "shards": digest(repr(list(self.shards)).encode())}
        if state["data"] not in (None, now["data"]):
            raise UsageError(
                "This state was saved for other data or other loader arguments. "
                "Load the dataset as it was loaded then, or start without the state."
            )
        if state["shards"] not in (None, now["shards"]):
            raise UsageError(
                "This state was saved for other shards: another rank, number of ranks or workers, "
                "or shuffle. Restore those, or use tokenmill.TokenStream, which resumes on any."
            )
        state.update(now)
        return state
