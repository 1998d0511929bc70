"""A split's tables as the examples iterable under a `datasets.IterableDataset`.

The stock Arrow iterable resumes by running its generator again from the start of a shard. This
one keeps the tables' cursor in its state, and refuses a state that was saved for other rows.

`datasets` makes every rank read every row unless the number of ranks divides `num_shards`. Rows
that can be read by number can be cut anywhere, so they offer a count that 64 ranks divide, and
cut their shards when it comes to that.
"""

import copy
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import datasets
import numpy as np
import pyarrow as pa

from tokenmill.errors import UsageError
from tokenmill.hf import internals
from tokenmill.hf.rows.columns import python_rows
from tokenmill.hf.rows.protocol import SplitTables
from tokenmill.hf.rows.spans import dealt_evenly, even_part, even_spans
from tokenmill.storage import HubLogin
from tokenmill.storage.checksums import digest

_RANKS = (64, 32, 16, 8)
_ODD_RANKS = 3 * 3 * 5 * 7  # numbers of ranks with these factors go on dividing the count


class Share(NamedTuple):
    """Some shards, or of their rows only each `step`-th, counted from `first`."""

    shards: Sequence[Any]
    step: int = 1
    first: int = 0


class TablesIterable(internals.ExamplesIterable):
    def __init__(self, tables: SplitTables, shards: Sequence[Any], login: HubLogin) -> None:
        super().__init__()
        self.tables = tables
        self.shards = shards
        self.login = login  # it answers for its repos only while something holds it
        self.shuffled = False
        self.may_cut = tables.rows is not None
        # What this reader got from tokenmill 0.1, which cut no shard. Its states go on that way.
        self.uncut: list[Share] = []

    def _with(self, **changes: Any) -> "TablesIterable":
        other = TablesIterable(self.tables, self.shards, self.login)
        kept = {"shuffled": self.shuffled, "may_cut": self.may_cut, "uncut": self.uncut}
        other.__dict__.update(kept | changes)
        return other

    @property
    def iter_arrow(self) -> Any:
        return self._iter_arrow

    @functools.cached_property
    def features(self) -> datasets.Features:
        # With these equal to the dataset's, unformatted rows come from our faster `__iter__`.
        return datasets.Features.from_arrow_schema(self.tables.schema)

    @property
    def num_shards(self) -> int:
        count, rows = len(self.shards), self.tables.rows or 0
        if self.may_cut:
            for ranks in _RANKS:
                multiple = math.lcm(ranks, math.gcd(count, 1024 * _ODD_RANKS))
                if (rounded := -(-count // multiple) * multiple) <= rows:
                    return rounded
        return count

    def shuffle_data_sources(self, generator: np.random.Generator) -> "TablesIterable":
        def shuffled(shards: Sequence[Any]) -> list[Any]:
            return [shards[number] for number in copy.deepcopy(generator).permutation(len(shards))]

        # `.shuffle()` has a reader a shard, up to a limit. More readers would change its order.
        return self._with(
            shards=shuffled(self.shards),
            shuffled=True,
            may_cut=self.may_cut and len(self.shards) >= internals.SHUFFLE_READERS,
            uncut=[share._replace(shards=shuffled(share.shards)) for share in self.uncut],
        )

    def shard_data_sources(
        self, num_shards: int, index: int, contiguous: bool = True
    ) -> "TablesIterable":
        def whole_shards(shards: Sequence[Any]) -> list[Any]:
            return self._whole_shards(shards, num_shards, index, contiguous)

        count, offered = len(self.shards), self.num_shards
        uncut = [share._replace(shards=whole_shards(share.shards)) for share in self.uncut]
        for_ranks = not contiguous and count % num_shards and not offered % num_shards
        if count == offered or not (for_ranks or num_shards > count):
            # `push_to_hub` takes contiguous parts in two steps, and counts on `offered` in all.
            may_cut = self.may_cut and contiguous
            return self._with(shards=whole_shards(self.shards), may_cut=may_cut, uncut=uncut)
        uncut = [Share(self.shards, num_shards, index)]  # as a rank
        if num_shards <= count:
            uncut.append(Share(whole_shards(self.shards)))  # as a DataLoader worker
            shards = dealt_evenly(self.shards, num_shards, index)
        else:
            # `datasets` stops the workers past `offered`, so no row may be left to them.
            shards = even_part(self.shards, min(num_shards, offered), index)
            if not self.tables.block_rows:  # a rank's own workers need a shard each
                shards = [span for n in range(count) for span in even_part(shards, count, n)]
        return self._with(shards=shards, may_cut=False, uncut=uncut)

    def _whole_shards(
        self, shards: Sequence[Any], readers: int, index: int, contiguous: bool
    ) -> list[Any]:
        if not contiguous:
            return list(shards[index::readers])
        if self.shuffled and readers <= min(internals.SHUFFLE_READERS, len(shards)):
            shared = self.tables.share_of_each(shards, readers, index)
            if shared is not None:
                return shared
        return list(shards[slice(*even_spans(len(shards), readers)[index])])

    def reshard_data_sources(self) -> "TablesIterable":
        return self._with()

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
        state = self.state
        shards, step, first = self._share_of(state)
        for key, (table, cursor) in enumerate(self.tables.read(shards, state["cursor"])):
            if self.shuffled:
                # Stock `.shuffle()` copies its buffer twice a turn, and Arrow keeps what is freed.
                pa.default_memory_pool().release_unused()
            for rows, piece in cut(table.slice(state["rows_past_cursor"])):
                state["rows_past_cursor"] += rows
                if state["rows_past_cursor"] == len(table):
                    state.update(cursor=cursor, rows_past_cursor=0)
                if step > 1:
                    skip = (first - state["stepped"]) % step
                    state["stepped"] = (state["stepped"] + rows) % step
                    if isinstance(piece, pa.Table):
                        piece = piece.take(np.arange(skip, rows, step))
                    elif skip:
                        continue
                yield key, piece

    def new_state(self) -> dict[str, Any]:
        state = {"cursor": None, "rows_past_cursor": 0, "data": None, "shards": None}
        # A state can hold only the keys that are here. These are from stepping over rows.
        return state | (
            {"examples_iterable": None, "stepped": 0, "type": None} if self.uncut else {}
        )

    def _share_of(self, state: dict[str, Any]) -> Share:
        """The rows that `state` was saved for, which must be this reader's."""
        if inner := state.get("examples_iterable"):
            state.update(inner, examples_iterable=None)
        if state["data"] not in (None, identity := self.tables.identity()):
            raise UsageError(
                "This state was saved for other data or other loader arguments. "
                "Load the dataset as it was loaded then, or start without the state."
            )
        # A state from before the first table names no shards, but its `type` shows a stepping rank.
        shares = self.uncut[:1] if state.get("type") else [Share(self.shards), *self.uncut]
        for share in shares:
            if state["shards"] in (None, shards := digest(repr(list(share.shards)).encode())):
                state.update(data=identity, shards=shards)
                return share
        raise UsageError(
            "This state was saved for other shards: another rank, number of ranks or workers, "
            "or shuffle. Restore those, or use tokenmill.TokenStream, which resumes on any."
        )
