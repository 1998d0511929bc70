"""The four functions that nnue-pytorch trainers call.

Batch *n* is a function of *n* alone, so `concurrency` threads can each work on a later batch and
the order stays the same. Memory is that of the batches in flight, whatever the size of the files.
"""

import ctypes
import functools
import os
import threading
from collections.abc import Mapping
from typing import Any

from tokenmill.counts import parse_count
from tokenmill.errors import UsageError
from tokenmill.sparse.batch import BatchMaker, SparseBatch
from tokenmill.sparse.files import Paths, open_positions
from tokenmill.sparse.positions import PositionSource
from tokenmill.storage import pool

_MOST_THREADS = 16


class _BatchQueue:
    def __init__(
        self, reader: PositionSource, maker: BatchMaker, batch_size: int, cyclic: bool, threads: int
    ) -> None:
        self._reader, self._maker, self._batch_size = reader, maker, batch_size
        self._steps = -(-len(reader) // batch_size)
        self._cyclic, self._threads = cyclic, threads
        self._step = 0
        self._closed = False
        self._process, self._lock = os.getpid(), threading.Lock()
        self._ahead: dict[int, pool.Call[Any]] = {}

    def _make(self, step: int) -> Any:
        first = step % self._steps * self._batch_size
        last = min(first + self._batch_size, len(self._reader))
        return self._maker.make(self._reader.read(first, last), self._reader.features)

    def _exists(self, step: int) -> bool:
        return self._cyclic or step < self._steps

    def fetch(self) -> Any:
        if self._process != os.getpid():  # the thread that held the lock may be lost in a fork
            self._process, self._lock = os.getpid(), threading.Lock()
        with self._lock:
            if self._closed:
                raise UsageError("This stream was destroyed. Create another one to read again.")
            if not self._exists(self._step):
                return None
            ready = self._ahead.pop(self._step, None)
            # The first batch has the machine to itself, since the trainer is waiting for it.
            batch = None if ready else self._make(self._step)
            for step in range(self._step + 1, self._step + 1 + self._threads):
                if self._exists(step) and step not in self._ahead:
                    self._ahead[step] = pool.submit(functools.partial(self._make, step))
            if ready:
                batch = ready.result()
            self._step += 1  # only now, so that a failed read is tried again and never skipped
            return batch

    def close(self) -> None:
        self._closed = True
        waiting, self._ahead = self._ahead, {}
        for task in list(waiting.values()):
            task.cancel()


def _requested_skipping(config: object) -> list[str]:
    names = config if isinstance(config, Mapping) else dir(config)
    settings = {
        name: config[name] if isinstance(config, Mapping) else getattr(config, name)
        for name in names
        if name.endswith(("filtered", "skipping"))
    }
    return [
        name for name, value in settings.items() if isinstance(value, int | float) and value > 0
    ]


def create_sparse_batch_stream(
    feature_set: object,
    concurrency: int,
    filenames: Paths,
    batch_size: int,
    cyclic: bool,
    config: object = None,
    *,
    batch_class: type[ctypes.Structure] = SparseBatch,
    pad_index: int | None = None,
    split: str | None = None,
) -> _BatchQueue:
    """Open BINPACK files or built datasets as one sequence. Every header is checked here.

    `feature_set` is ignored, since the files hold finished features. `pad_index` defaults to 0, or
    to -1 for a `batch_class` that has no value arrays.
    """
    reader, name = open_positions(filenames, split)
    size = parse_count(batch_size, f"The batch size for {name}")
    threads = parse_count(concurrency or 0, "concurrency", minimum=0)
    maker = BatchMaker(batch_class, pad_index)
    if skipping := _requested_skipping(config):
        raise UsageError(
            f"The config asks for skipping ({', '.join(skipping)}), but BINPACK records hold no "
            "moves, plies or results to skip by. Filter the positions before you write them, and "
            "then turn those settings off or pass config=None."
        )
    return _BatchQueue(reader, maker, size, bool(cyclic), min(threads, _MOST_THREADS))


def fetch_next_sparse_batch(stream: _BatchQueue) -> Any:
    """Return a ctypes pointer to the next batch, or None at the end."""
    return stream.fetch()


def destroy_sparse_batch(batch: object) -> None:
    """Do nothing, since a batch is freed when nothing refers to it any more."""


def destroy_sparse_batch_stream(stream: _BatchQueue | None) -> None:
    """Stop prefetching. Batches already fetched stay valid."""
    if stream is not None:
        stream.close()
