"""Shuffled numpy batches of positions, in the order that `TokenStream` gives its rows.

Step *n* is a pure function of the data, the options and *n*, so a resume costs nothing and works
with any number of ranks. Dense files and the dataset built from them give the same batches.
"""

import contextlib
import functools
import operator
from collections.abc import Iterator, Mapping
from typing import Any, Literal, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from tokenmill.counts import parse_count, parse_passes
from tokenmill.errors import UsageError
from tokenmill.formats.protocol import Offsets, OutOfRangeError
from tokenmill.order import Shuffle, derive_key, rank_slice
from tokenmill.order.loops import second_loop_error
from tokenmill.order.ranks import refuse_process_group
from tokenmill.sparse.batch import check_pad_index
from tokenmill.sparse.built import BLOCK_ROWS
from tokenmill.sparse.files import Paths, as_list, open_positions
from tokenmill.sparse.positions import PositionSource, identity, pad, targets_of, widest
from tokenmill.splits import Naming

Arrays = dict[str, NDArray[Any]]

_STATE_VERSION = 1
_WINDOW = 64


class SparseStream:
    """Batches of `indices` and `values` (rows x width) and `targets` (rows).

    `batch_size` is global: rank *r* gets the *r*-th contiguous slice of each step's rows.
    """

    def __init__(
        self,
        data: Paths,
        batch_size: int = 8192,
        *,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        split: str | None = None,
        shuffle: bool | Literal["blocks"] = True,
        epochs: float | None = None,
        pad_index: int = 0,
        train_on_all: bool = False,
    ) -> None:
        self._open = functools.partial(open_positions, as_list(data), split)
        reader, name = self._open(Naming.of(train_on_all))
        self._batch_size = parse_count(batch_size, f"The batch size for {name}")
        self._mine = rank_slice(self._batch_size, rank, world_size)
        self._has_rank = rank is not None and world_size is not None
        self._pad_index = check_pad_index(pad_index)
        if not isinstance(seed, SupportsIndex):
            raise UsageError(f"seed is {seed!r}; it must be a whole number.")
        self._seed = operator.index(seed)
        self._shuffling, self._epochs = shuffle, epochs
        self._step = 0
        self._has_ended = False  # whether a loop has reached the end, so another would be empty
        self._read_from(reader, name)

    def _read_from(self, reader: PositionSource, name: str) -> None:
        self._reader, self.features, self.positions = reader, reader.features, len(reader)
        key = derive_key(self._seed, "rows", "default")
        self._shuffle = Shuffle(self.positions, self._shuffling, key, BLOCK_ROWS, _WINDOW)
        self._steps = None if self._epochs is None else self._count_steps(self._epochs, name)
        self._identity: str | None = None

    def _count_steps(self, epochs: float, name: str) -> int:
        passes = parse_passes(epochs, "epochs")
        assert passes is not None
        steps = passes * self.positions // self._batch_size
        if not steps:
            raise UsageError(
                f"{epochs} epochs of the {self.positions:,} positions in {name} do not fill one "
                f"batch of {self._batch_size:,}. Lower batch_size or raise epochs."
            )
        return steps

    def __bool__(self) -> bool:
        return True

    def __len__(self) -> int:
        if self._steps is None:
            raise TypeError("A stream without epochs is endless, so it has no length.")
        return self._steps

    def _checked(self, step: SupportsIndex, past_end: int) -> int:
        number = operator.index(step)
        last = (2**62 // self._batch_size if self._steps is None else self._steps) - 1
        if not 0 <= number <= last + past_end:
            raise OutOfRangeError(f"There is no step {number:,}: steps run from 0 to {last:,}.")
        return number

    def locate(self, step: SupportsIndex) -> Offsets:
        """Give the numbers of the positions that this rank gets at `step`."""
        first = self._checked(step, 0) * self._batch_size
        return self._shuffle.rows(np.arange(first + self._mine.start, first + self._mine.stop))

    def __getitem__(self, step: SupportsIndex) -> Arrays:
        if not self._has_rank:
            refuse_process_group()
        rows = self.locate(step)
        if (np.diff(rows) == 1).all():
            positions = self._reader.read(int(rows[0]), int(rows[-1]) + 1)
        else:
            positions = self._reader.take(rows)
        indices = np.empty((len(rows), widest(positions)), np.int32)
        values = np.empty(indices.shape, np.float32)
        pad(positions, self._pad_index, indices, values)
        return {"indices": indices, "values": values, "targets": targets_of(positions).copy()}

    def __iter__(self) -> Iterator[Arrays]:
        if self._has_ended:
            raise second_loop_error(self._steps)
        return iter(self.__next__, None)

    def __next__(self) -> Arrays:
        if self._steps is not None and self._step >= self._steps:
            self._has_ended = True
            raise StopIteration
        batch = self[self._step]
        self._step += 1
        self._has_ended = self._step == self._steps
        return batch

    def seek(self, step: SupportsIndex) -> None:
        """Make `step` the next batch that iterating yields."""
        self._step = self._checked(step, 1)
        self._has_ended = self._has_ended and self._step == self._steps

    def _options(self) -> dict[str, Any]:
        self._identity = self._identity or identity(self._reader)
        return {
            "version": _STATE_VERSION,
            "features": self.features,
            "positions": self.positions,
            "data": self._identity,
            "seed": self._seed,
            "shuffle": self._shuffle.mode,
            "batch_size": self._batch_size,
        }

    def state_dict(self) -> dict[str, Any]:
        """Give the stream's place as plain JSON values, which are the same on every rank."""
        return self._options() | {"rows": self._step * self._batch_size}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        rows = state.get("rows") if isinstance(state, Mapping) else None
        if type(rows) is not int or "features" not in state:
            raise UsageError("This is not a state from SparseStream.state_dict().")
        if state.get("positions") != self.positions:
            # Release 0.2 trained on files named `test`, and its states continue as they began.
            with contextlib.suppress(UsageError):
                reader, name = self._open(Naming.AS_IN_0_2)
                if len(reader) == state.get("positions"):
                    self._read_from(reader, name)
        differences = [
            f"{name} was {state.get(name)!r} and is now {value!r}"
            for name, value in self._options().items()
            if state.get(name) != value
        ]
        if differences:
            raise UsageError(
                f"The state is of another stream: {'; '.join(differences)}. Open the stream as it "
                "was, or start it afresh."
            )
        self.seek(rows // self._batch_size)
        self._has_ended = False
