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
from typing import Any, Self, cast

import datasets
import numpy as np
import pyarrow as pa

from tokenmill.errors import UsageError
from tokenmill.hf import internals
from tokenmill.hf.rows.protocol import SplitTables, identity_of
from tokenmill.hf.rows.row_format import python_rows
from tokenmill.hf.rows.row_ranges import dealt_evenly, even_part, even_spans
from tokenmill.hf.rows.stored import TokenTables
from tokenmill.hf.stream_hooks import STATE_VERSION, VERSION_KEY, LoaderIterable
from tokenmill.storage import HubLogin

Cut = Callable[[pa.Table], Iterable[tuple[int, Any]]]  # a table to pieces, each with its row count

_RANKS = (64, 32, 16, 8)
_ODD_RANKS = 3 * 3 * 5 * 7  # numbers of ranks with these factors go on dividing the count


class TablesIterable(LoaderIterable):
    """Read some shards of a split, as Python rows or as Arrow tables."""

    def __init__(
        self,
        tables: SplitTables,
        shards: Sequence[Any],
        login: HubLogin,
        released: Callable[[], "TablesIterable"],
    ) -> None:
        super().__init__()
        self.tables = tables
        self.shards = shards
        self.login = login  # it answers for its repos only while something holds it
        self.may_cut = tables.rows is not None
        self.batch = 0  # the size of the batches that `datasets` converts the tables in, if it does
        self._released = released  # opens the whole split as tokenmill 0.2 did
        self._calls: tuple[tuple[Any, ...], ...] = ()  # made since: a method's name and arguments

    def as_released(self) -> "TablesIterable":
        rows = self._released()
        for name, *arguments in self._calls:
            rows = getattr(rows, name)(*arguments)
        return rows

    @property
    def is_stored_tokens(self) -> bool:
        return isinstance(self.tables, TokenTables)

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

    def shuffled(self, seed: int) -> Self:
        """Return the same rows of stored tokens, in the order that `seed` computes."""
        if not self.shards:
            return self
        tables = cast(TokenTables, self.tables).shuffled(seed, self.shards)
        return self.changed(tables=tables, shards=tables.shards)

    def shuffle_data_sources(self, generator: np.random.Generator) -> Self:
        if self.is_stored_tokens:
            other = self.shuffled(drawn_seed(generator))
        else:
            other = self.changed(shards=permuted(self.shards, generator))
        call = ("shuffle_data_sources", copy.deepcopy(generator))
        return other.changed(_calls=(*self._calls, call))

    def shard_data_sources(self, num_shards: int, index: int, contiguous: bool = True) -> Self:
        count, offered = len(self.shards), self.num_shards
        cuts = self._cuts_shards(num_shards, contiguous)
        if not cuts:
            shards = self._whole_shards(self.shards, num_shards, index, contiguous)
        elif num_shards <= count:
            shards = dealt_evenly(self.shards, num_shards, index)
        else:
            # `datasets` stops the workers past `offered`, so no row may be left to them.
            shards = even_part(self.shards, min(num_shards, offered), index)
            if not self.tables.block_rows:  # a rank's own workers need a shard each
                shards = [span for n in range(count) for span in even_part(shards, count, n)]
        # `push_to_hub` takes contiguous parts in two steps, and counts on `offered` in all.
        may_cut = self.may_cut and contiguous and not cuts
        call = ("shard_data_sources", num_shards, index, contiguous)
        return self.changed(shards=shards, may_cut=may_cut, _calls=(*self._calls, call))

    def _cuts_shards(self, readers: int, contiguous: bool) -> bool:
        """Tell whether so many readers get parts of shards, since whole ones would not go round."""
        count, offered = len(self.shards), self.num_shards
        for_ranks = not contiguous and count % readers != 0 and offered % readers == 0
        return count != offered and (for_ranks or readers > count)

    def _whole_shards(
        self, shards: Sequence[Any], readers: int, index: int, contiguous: bool
    ) -> list[Any]:
        if contiguous:
            return list(shards[slice(*even_spans(len(shards), readers)[index])])
        return list(shards[index::readers])

    def reshard_data_sources(self) -> Self:
        return self.changed()

    def __iter__(self) -> Iterator[tuple[int, dict[str, Any]]]:
        return self._pieces(lambda table: ((1, row) for row in python_rows(table)))

    def _iter_arrow(self) -> Iterator[tuple[int, pa.Table]]:
        return self._pieces(lambda table: ((len(p), p) for p in internals.resumable_pieces(table)))

    def _pieces(self, cut: Cut) -> Iterator[tuple[int, Any]]:
        """Check and mark the state at once, since `datasets` copies it before the first piece."""
        state = self.state
        check_state(state, [self], self.batch)
        shards = identity_of(shards=list(self.shards))
        if state["shards"] not in (None, shards):
            raise other_shards()
        state.update(data=self.identity(), shards=shards, batch=self.batch)
        return ((key, piece) for key, _, piece in self._read(state, self.shards, cut))

    def _read(
        self, state: dict[str, Any], shards: Sequence[Any], cut: Cut
    ) -> Iterator[tuple[int, int, Any]]:
        """Yield what `cut` makes of each table. The state moves past a piece before it goes."""
        for key, (table, cursor) in enumerate(self.tables.read(shards, state["cursor"])):
            for rows, piece in cut(table.slice(state["rows_past_cursor"])):
                state["rows_past_cursor"] += rows
                if state["rows_past_cursor"] == len(table):
                    state.update(cursor=cursor, rows_past_cursor=0)
                yield key, rows, piece

    def has_identity(self, saved: str) -> bool:
        """Tell whether a state that names its data `saved` was saved for these rows."""
        return saved == self.identity()

    def identity(self) -> str:
        """Return the hash of the split's rows that a state records as its `data`."""
        return self.tables.identity()

    def new_state(self) -> dict[str, Any]:
        empty = {"cursor": None, "rows_past_cursor": 0, "data": None, "shards": None, "batch": None}
        return {VERSION_KEY: STATE_VERSION, **empty}


def check_state(state: dict[str, Any], readers: Sequence[TablesIterable], batch: int) -> None:
    """Refuse a part of a state that one of `readers` cannot continue. Other parts are let pass."""
    if "rows_past_cursor" not in state or state["data"] is None:
        return
    if not any(reader.has_identity(state["data"]) for reader in readers):
        raise UsageError(
            "This state was saved for other data, other loader arguments or another shuffle. "
            "Load the dataset as it was loaded then, or start without the state."
        )
    if (then := state.get("batch", batch)) != batch:
        way = f"with a format, {then} at a time" if then else "without a format"
        raise UsageError(
            f"This state was saved while rows were read {way}, and any other way would lose or "
            "repeat some. Use the with_format and the iter(batch_size=) of that run."
        )


def other_shards() -> UsageError:
    return UsageError(
        "This state was saved for other shards: another rank, number of ranks or workers, "
        "or shuffle. Restore those, or use tokenmill.TokenStream, which resumes on any."
    )


def drawn_seed(generator: np.random.Generator) -> int:
    """Draw a seed from a copy of `generator`, which `datasets` passes to several iterables."""
    return int(copy.deepcopy(generator).integers(1 << 63))


def permuted(shards: Sequence[Any], generator: np.random.Generator) -> list[Any]:
    return [shards[number] for number in copy.deepcopy(generator).permutation(len(shards))]
