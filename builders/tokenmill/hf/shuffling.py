"""What `.shuffle()` does to a loader's stream. Unlike the stock one, it resumes without loss.

Stored tokens can be read in any order, so their shuffle is computed and holds no rows. Anything
else is read a buffer at a time, and each buffer is permuted and given whole. The state holds the
place where the buffer began, so a resume reads one buffer again and skips what was given of it.
"""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, cast

import numpy as np
import pyarrow as pa

from tokenmill.errors import UsageError
from tokenmill.hf import internals, stream_hooks
from tokenmill.hf.config import whole
from tokenmill.hf.iterable import TablesIterable, drawn_seed
from tokenmill.hf.rows.protocol import identity_of
from tokenmill.hf.rows.row_format import python_rows
from tokenmill.hf.stream_hooks import STATE_VERSION, VERSION_KEY, LoaderIterable
from tokenmill.order import derive_key
from tokenmill.report import log


def shuffled(tree: Any, arguments: Mapping[str, Any]) -> "Shuffled":
    """Shuffle a tree that holds a loader's rows. `arguments` are those of `.shuffle()`."""
    seed, generator = arguments["seed"], arguments["generator"]
    seeded = seed is not None or generator is not None
    if generator is None and seed is not None:
        seed, generator = whole(seed, "seed", 0, 2**64 - 1), np.random.default_rng(seed)
    else:
        generator = np.random.default_rng(copy.deepcopy(generator))
        seed = drawn_seed(generator)
    arguments = {**arguments, "generator": generator}
    *above, last = nodes = list(stream_hooks.nodes(tree))
    if _is_stored_tokens(last) and all(map(_passes_shuffle_down, above)):
        inner = stream_hooks.replaced(tree, TablesIterable, lambda rows: rows.shuffled(seed))
        return Shuffled(inner, tree, arguments, seeded)
    feeding = dict(arguments)
    if "max_buffer_input_shards" in feeding and any(map(_is_stored_tokens, nodes)):
        feeding["max_buffer_input_shards"] = 1  # several readers would only hold several blocks
    inner = stream_hooks.stock_buffer_input(tree, feeding)
    size = whole(arguments["buffer_size"], "buffer_size", 1)
    return BufferShuffled(inner, tree, arguments, seeded).changed(size=size, key=seed)


def refuse_unseeded(tree: Any) -> None:
    """Refuse to split by rank a stream that every rank has shuffled in its own way."""
    if any(isinstance(node, Shuffled) and not node.seeded for node in stream_hooks.nodes(tree)):
        raise UsageError(
            "Without a seed each rank shuffles in its own way, so some rows would come twice and "
            "others never. Pass every rank the same one: .shuffle(seed=0)."
        )


def _is_stored_tokens(node: Any) -> bool:
    return isinstance(node, TablesIterable) and node.is_stored_tokens


def _passes_shuffle_down(node: Any) -> bool:
    return type(node) is Shuffled or stream_hooks.works_row_by_row(node)


class Shuffled(LoaderIterable):
    """Pass on the rows of a tree whose order is computed, and remember how it was asked for."""

    def __init__(self, inner: Any, before: Any, arguments: Mapping[str, Any], seeded: bool) -> None:
        super().__init__()
        self.ex_iterable = inner
        self.seeded = seeded
        self._before, self._arguments = before, arguments
        self._calls: tuple[tuple[Any, ...], ...] = ()  # made since: a method's name and arguments

    def as_released(self) -> Any:
        log.warning(
            "This state is from the .shuffle() of an earlier tokenmill, whose order goes on. It "
            "does not hold the rows of the buffer, so each resume of this run skips those."
        )
        tree = stream_hooks.stock_shuffle(stream_hooks.released_tree(self._before), self._arguments)
        for name, *arguments in self._calls:
            tree = getattr(tree, name)(*arguments)
        return tree

    @property
    def is_typed(self) -> bool:
        return bool(self.ex_iterable.is_typed)

    @property
    def features(self) -> Any:
        return self.ex_iterable.features

    @property
    def num_shards(self) -> int:
        return int(self.ex_iterable.num_shards)

    @property
    def iter_arrow(self) -> Any:
        return self._iter_arrow if self.ex_iterable.iter_arrow else None

    def _iter_arrow(self) -> Iterator[tuple[Any, pa.Table]]:
        return cast(Iterator[tuple[Any, pa.Table]], self.ex_iterable.iter_arrow())

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return cast(Iterator[tuple[Any, Any]], iter(self.ex_iterable))

    def new_state(self) -> dict[str, Any]:
        return internals.start_state(self.ex_iterable)

    def shuffle_data_sources(self, generator: np.random.Generator) -> Self:
        inner = stream_hooks.reordered(self.ex_iterable, generator)
        return self._after(inner, "shuffle_data_sources", copy.deepcopy(generator))

    def shard_data_sources(self, num_shards: int, index: int, contiguous: bool = True) -> Self:
        inner = self.ex_iterable.shard_data_sources(num_shards, index, contiguous)
        return self._after(inner, "shard_data_sources", num_shards, index, contiguous)

    def reshard_data_sources(self) -> Self:
        return self._after(self.ex_iterable.reshard_data_sources(), "reshard_data_sources")

    def _after(self, inner: Any, *call: Any) -> Self:
        return self.changed(ex_iterable=inner, _calls=(*self._calls, call))


class BufferShuffled(Shuffled):
    """Permute the rows of any tree, `size` rows at a time, or as many as end a table."""

    size: int
    key: int

    def shuffle_data_sources(self, generator: np.random.Generator) -> Self:
        key = derive_key(self.key, drawn_seed(generator))
        return super().shuffle_data_sources(generator).changed(key=key)

    def shard_data_sources(self, num_shards: int, index: int, contiguous: bool = True) -> Self:
        key = derive_key(self.key, "reader", index)
        return super().shard_data_sources(num_shards, index, contiguous).changed(key=key)

    def new_state(self) -> dict[str, Any]:
        empty = {"buffers": 0, "buffer_start": None, "given": 0, "order": None}
        return {VERSION_KEY: STATE_VERSION, **empty}

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        # Stock readers that take turns copy their state for each item, so tables are far faster.
        takes_turns = not isinstance(self.ex_iterable, TablesIterable)
        if takes_turns and isinstance(self._before, TablesIterable):
            return self._rows_of_tables(self._checked_state())
        return self._rows(self._checked_state())

    def _iter_arrow(self) -> Iterator[tuple[Any, pa.Table]]:
        return self._tables(self._checked_state())

    def _checked_state(self) -> dict[str, Any]:
        """Check and mark the state at once, since `datasets` copies it before the first row."""
        rows = [node for node in stream_hooks.nodes(self) if isinstance(node, TablesIterable)]
        read = [(node.identity(), node.batch, list(node.shards)) for node in rows]
        state, order = self.state, identity_of(key=self.key, size=self.size, read=read)
        if state["order"] not in (None, order):
            raise UsageError(
                "This state was saved for other data, or another shuffle, rank, worker or format. "
                "Make and read the stream as it was then, with the same seed and buffer_size."
            )
        state["order"] = order
        return state

    def _rows(self, state: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
        for held, order in self._buffers(state, lambda: iter(self.ex_iterable), lambda row: 1):
            for number in order.tolist():
                state["given"] += 1
                yield held[number]

    def _rows_of_tables(self, state: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
        for key, table in self._shuffled_tables(state):
            for row in python_rows(table):
                state["given"] += 1
                yield key, row

    def _tables(self, state: dict[str, Any]) -> Iterator[tuple[Any, pa.Table]]:
        for key, table in self._shuffled_tables(state):
            for piece in internals.resumable_pieces(table):
                state["given"] += len(piece)
                yield key, piece

    def _shuffled_tables(self, state: dict[str, Any]) -> Iterator[tuple[Any, pa.Table]]:
        for held, order in self._buffers(state, lambda: self.ex_iterable.iter_arrow(), len):
            yield held[0][0], pa.concat_tables(table for _, table in held).take(order)

    def _buffers(
        self,
        state: dict[str, Any],
        read: Callable[[], Iterator[tuple[Any, Any]]],
        count_rows: Callable[[Any], int],
    ) -> Iterator[tuple[list[tuple[Any, Any]], Any]]:
        """Yield each buffer's items, with the numbers of its rows that are still to be given."""
        internals.start_state(self.ex_iterable)
        if state["buffer_start"] is not None:
            self.ex_iterable.load_state_dict(copy.deepcopy(state["buffer_start"]))
        items, start = read(), state["buffer_start"]
        number, given = state["buffers"], state["given"]
        while True:
            held, rows = [], 0
            while rows < self.size and (item := next(items, None)) is not None:
                held.append(item)
                rows += count_rows(item[1])
            if given < rows:
                state.update(buffers=number, buffer_start=start, given=given)
                rng = np.random.default_rng(derive_key(self.key, number))
                yield held, rng.permutation(rows)[given:]
            if rows < self.size:
                return
            number, given, start = number + 1, 0, self.ex_iterable.state_dict()
