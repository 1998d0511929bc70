"""Continue the loader states that tokenmill 0.1 and 0.2 saved. Nothing else needs this module.

Those states have no version. They name their rows and shards by hashes of `repr`s, which are
spelled out here and must never change. Their order differs from today's: a shuffle or a later epoch
only reordered whole shards, and 0.1 cut no shard, so that every rank might read every row. A stream
that has loaded such a state keeps that order for good, and saves states of the same kind.
"""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from tokenmill.documents.options import WHOLE_FILE
from tokenmill.hf.iterable import Cut, TablesIterable, check_state, other_shards, permuted
from tokenmill.hf.rows.protocol import SplitTables
from tokenmill.hf.rows.row_ranges import Span
from tokenmill.hf.rows.stored import TokenTables
from tokenmill.hf.rows.text import TextTables, TextWindowTables
from tokenmill.hf.rows.text_source import TextSource
from tokenmill.storage.checksums import digest

_SHUFFLE_READERS = 10  # the stock `.shuffle()` deals the shards to this many readers
_ROW_OPTIONS = ("context", "eos_id", "columns", "order", "seed", "blocks", "max_rows", "src")
_READ_OPTIONS = ("text_field", "separator", "encoding", "on_error", "explode")


class _SteppedShards(NamedTuple):
    """Some shards, or of their rows only each `step`-th, counted from `first`."""

    shards: Sequence[Any]
    step: int = 1
    first: int = 0


class ReleasedSplit:
    """Open a split as 0.2 did when that is first asked for, which few runs ever do."""

    def __init__(self, builder: Any, split: str) -> None:
        self._builder, self._split = builder, split
        self._tables: SplitTables = builder.opened()[split]
        self._login = builder.login

    def __call__(self) -> "ReleasedIterable":
        if self._builder is not None:
            self._tables = self._builder.opened_as_released().get(self._split, self._tables)
            self._builder = None
        tables = self._tables.as_released()
        return ReleasedIterable(tables, tables.shards, self._login, self)

    def __getstate__(self) -> dict[str, Any]:
        kind = type(self._builder)
        if kind.__module__ == "__main__" or "<locals>" in kind.__qualname__:
            # A worker may be unable to import the class. It makes do with today's list of files.
            return vars(self) | {"_builder": None}
        return vars(self)


class ReleasedIterable(TablesIterable):
    """Read a split in the order of 0.2, or in that of 0.1 if the state names its shards."""

    is_shuffled = False
    uncut: Sequence[_SteppedShards] = ()  # what 0.1 may have given this reader

    def as_released(self) -> Self:
        return self

    def shuffle_data_sources(self, generator: np.random.Generator) -> Self:
        return self.changed(
            shards=permuted(self.shards, generator),
            is_shuffled=True,
            may_cut=self.may_cut and len(self.shards) >= _SHUFFLE_READERS,
            uncut=[each._replace(shards=permuted(each.shards, generator)) for each in self.uncut],
        )

    def shard_data_sources(self, num_shards: int, index: int, contiguous: bool = True) -> Self:
        def dealt(shards: Sequence[Any]) -> list[Any]:
            return self._whole_shards(shards, num_shards, index, contiguous)

        uncut = [each._replace(shards=dealt(each.shards)) for each in self.uncut]
        if self._cuts_shards(num_shards, contiguous):
            uncut = [_SteppedShards(self.shards, num_shards, index)]  # as a rank
            if num_shards <= len(self.shards):
                uncut.append(_SteppedShards(dealt(self.shards)))  # as a DataLoader worker
        return super().shard_data_sources(num_shards, index, contiguous).changed(uncut=uncut)

    def _whole_shards(
        self, shards: Sequence[Any], readers: int, index: int, contiguous: bool
    ) -> list[Any]:
        for_shuffle = self.is_shuffled and readers <= min(_SHUFFLE_READERS, len(shards))
        if contiguous and for_shuffle and self.tables.block_rows:
            return _part_of_each_block(shards, readers, index)
        return super()._whole_shards(shards, readers, index, contiguous)

    def new_state(self) -> dict[str, Any]:
        state = {"cursor": None, "rows_past_cursor": 0, "data": None, "shards": None}
        if self.uncut:  # a loaded state may hold only the keys that are here
            return state | {"examples_iterable": None, "stepped": 0, "type": None}
        return state

    def _pieces(self, cut: Cut) -> Iterator[tuple[int, Any]]:
        state = self.state
        shards, step, first = self._saved_shards(state)
        last_key = None
        for key, rows, piece in self._read(state, shards, cut):
            if self.is_shuffled and key != last_key:
                # The stock buffer is copied twice a turn, and Arrow keeps what is freed.
                pa.default_memory_pool().release_unused()
                last_key = key
            if step > 1:
                skip = (first - state["stepped"]) % step
                state["stepped"] = (state["stepped"] + rows) % step
                if isinstance(piece, pa.Table):
                    piece = piece.take(np.arange(skip, rows, step))
                elif skip:
                    continue
            yield key, piece

    def _saved_shards(self, state: dict[str, Any]) -> _SteppedShards:
        """Find the rows that `state` was saved for, which must be this reader's."""
        if inner := state.get("examples_iterable"):
            state.update(inner, examples_iterable=None)
        check_state(state, [self], self.batch)
        # A state from before the first table names no shards, but its `type` shows a stepping rank.
        known = self.uncut[:1] if state.get("type") else [_SteppedShards(self.shards), *self.uncut]
        for each in known:
            if state["shards"] in (None, shards := _hashed(list(each.shards))):
                state.update(data=self.identity(), shards=shards)
                return each
        raise other_shards()

    def has_identity(self, saved: str) -> bool:
        """Also accept a state from when built shards, opened by their own paths, stated no EOS."""
        return saved in (self.identity(), self.identity(eos_id=None))

    def identity(self, **changed: None) -> str:
        tables = self.tables
        if isinstance(tables, TokenTables):
            options = _call(
                "RowOptions", {key: getattr(tables.options, key) for key in _ROW_OPTIONS} | changed
            )
            parts = [part.identity() for part in tables.parts]
            return digest(f"({options}, {tables.names!a}, {parts!a}, {tables.shares!a})".encode())
        if not isinstance(tables, TextTables | TextWindowTables):
            return tables.identity()
        facts = [ascii(tables.max_rows), ascii(tables.schema.names), *map(_spelled, tables.sources)]
        text = digest(f"[{', '.join(facts)}]".encode())
        if isinstance(tables, TextTables):
            return text
        rows = tables.row_format
        stated = {key: getattr(rows, key) for key in ("style", "context", "eos_id", "sources")}
        columns = _call("Columns", stated | {"masked": False, "kept": None})
        return digest(f"({text!a}, {tables.tokenizer.identity!a}, {columns})".encode())


def _hashed(shards: list[Any]) -> str:
    return digest(repr(shards).encode())


def _call(name: str, arguments: dict[str, Any]) -> str:
    return f"{name}({', '.join(f'{key}={value!a}' for key, value in arguments.items())})"


def _spelled(source: TextSource) -> str:
    given = asdict(source.options)
    if given["separator"] == WHOLE_FILE:
        given["separator"] = None
    options = {key: given[key] for key in _READ_OPTIONS}
    options |= {key: given[key] for key in given if given[key]}
    filters = [
        _call("Filter", {"field": each.field, "test": each.test, "values": each.values})
        for each in source.filters
    ]
    as_tuple = f"({filters[0]},)" if len(filters) == 1 else f"({', '.join(filters)})"
    return (
        f"TextSource(name={source.name!a}, weight={source.weight!a}, units=(), "
        f"options={_call('ReadOptions', options)}, filters={as_tuple}, "
        f"val_ratio={source.val_ratio!a}, validation={source.validation}), {source.files()!a}"
    )


def _part_of_each_block(blocks: Sequence[Span], readers: int, index: int) -> list[Span]:
    """Give a reader some rows of every block. The odd rows are dealt in turn."""
    spans, dealt = [], 0
    for start, stop in blocks:
        sizes = [len(range((n - dealt) % readers, stop - start, readers)) for n in range(readers)]
        first = start + sum(sizes[:index])
        spans.append((first, first + sizes[index]))
        dealt += stop - start
    return spans
